"""Finding the parts of a model that carry a bias, and checking them on held-out cases."""
