"""fastnn's CUDA back end timed against its peers on one card."""
