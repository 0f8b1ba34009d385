"""Linear algebra in float64 and double-double precision."""
