"""Clustering."""

from fastnn.cluster._legclust import LEGClust

__all__ = ["LEGClust"]
