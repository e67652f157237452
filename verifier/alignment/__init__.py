"""Forced alignment, segments and per-phone fit."""
