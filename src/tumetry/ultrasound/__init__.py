"""Quantitative ultrasound: from RF echoes to maps of scatterer properties, and their habitats."""
