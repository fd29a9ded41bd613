"""Slow checks of how the package is built and installed. docs/platforms.md lists their targets."""
