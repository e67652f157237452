"""Spectrum, energy, pitch and tone detection."""
