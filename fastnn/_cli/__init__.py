"""What ``python -m fastnn`` runs."""
