"""Training examples and channel simulation."""
