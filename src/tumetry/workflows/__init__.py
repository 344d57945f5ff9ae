"""Whole jobs: they read, call the science and write."""
