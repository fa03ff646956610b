"""A model that is reached through OpenAI batch files."""

from evenhand.models.batch.model import BatchModel

__all__ = ["BatchModel"]
