"""The audit: ask, judge, attack and score."""
