"""SUV, detection, outlining and measurement in PET."""
