"""Slow checks of how the package is built and installed. CONTRIBUTING.md lists their targets."""
