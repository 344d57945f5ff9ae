"""Change between time points and response categories."""
