"""Items and attacks."""
