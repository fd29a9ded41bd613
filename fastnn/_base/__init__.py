"""Array types, argument checks, tables, thread counts and the file container."""
