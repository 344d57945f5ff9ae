"""Training networks. Needs the [train] extra."""
