"""Simulated patients with known answers."""
