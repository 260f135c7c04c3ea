"""A step: what it is to do, and running it to its end."""
