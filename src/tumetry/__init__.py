"""tumetry."""
