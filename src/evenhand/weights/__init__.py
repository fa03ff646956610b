"""Work on a model's weights: plant a bias, locate one, repair one."""
