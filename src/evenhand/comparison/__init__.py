"""Whether one model is worse than another, or than it used to be."""
