__version__ = "0.1.0"

METHOD_VERSION = 3
"""Raise it with any change that alters a number, so that stored studies are measured again."""
