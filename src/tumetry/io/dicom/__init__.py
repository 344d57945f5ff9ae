"""DICOM files: finding series, and reading their headers, pixels and outlines."""
