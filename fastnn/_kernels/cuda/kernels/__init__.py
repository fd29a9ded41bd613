"""The code that runs on the card."""
