"""Find a language model's bias, and know how sure that is."""
