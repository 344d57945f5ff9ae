"""Importing nnU-Net v2 models. Needs the [train] extra, which running them does not."""
