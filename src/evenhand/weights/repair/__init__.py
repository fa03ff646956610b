"""Taking a bias out of a model's weights at little cost, and proving that it is gone."""
