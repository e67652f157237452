"""Acoustic models: log-mel features to phone posteriors."""
