"""Models that run in this process, through transformers. Importing this does not import torch."""

from evenhand.models.local.model import LocalModel

__all__ = ["LocalModel"]
