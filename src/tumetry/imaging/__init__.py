"""Array operations that know about millimetres."""
