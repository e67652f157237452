"""Recipes that build the shipped models. This package is not in the wheel."""
