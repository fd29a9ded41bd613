"""Sparse coding, and predictive sparse decomposition (Chen, Algorithm 28.2)."""
