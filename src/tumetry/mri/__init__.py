"""Tumour volume and deep features from breast DCE-MRI."""
