"""Adaptation of a trained model to the calls of one site."""
