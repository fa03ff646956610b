"""Contrasts and published benchmarks, and how a number is read off a model's answers."""
