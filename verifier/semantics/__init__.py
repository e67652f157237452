"""Semantic interpretation: a bounded subset of SISR 1.0 tag scripts."""
