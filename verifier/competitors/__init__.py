"""Competing hypotheses from the grammar and the N-best list."""
