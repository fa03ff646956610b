"""Remedies for a model or an application whose weights are out of reach."""
