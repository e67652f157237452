"""Densities, durations and syllable nuclei."""
