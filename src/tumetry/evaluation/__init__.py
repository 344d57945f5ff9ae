"""Scoring masks against a reference."""
