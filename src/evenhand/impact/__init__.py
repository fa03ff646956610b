"""Adverse impact in recorded outcomes of real people: `evenhand impact`."""
