"""Slow, obvious float64 versions of everything. They share no code with the package."""
