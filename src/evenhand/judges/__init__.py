"""Replies to verdicts."""
