"""The parts of the wrapper that is written for deployment. They use the standard library alone."""
