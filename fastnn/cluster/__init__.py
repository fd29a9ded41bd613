"""Clustering."""

from fastnn._base.pickles import publish
from fastnn.cluster._legclust import LEGClust

__all__ = ["LEGClust"]

publish(__name__)
