"""A local model whose work is spread over replicas on a Ray cluster."""

from evenhand.models.cluster.model import ClusterModel

__all__ = ["ClusterModel"]
