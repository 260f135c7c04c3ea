"""A wait: why a call cannot go on, and how that ends."""
