"""The recipe of the shipped Spanish model."""
