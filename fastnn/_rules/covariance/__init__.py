"""Energy models of real rows whose hidden units set their covariance."""
