"""Pure functions on arrays. No files, no models."""
