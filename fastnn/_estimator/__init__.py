"""What the estimators share: validation, scaling and the course of a fit."""
