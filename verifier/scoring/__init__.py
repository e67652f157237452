"""Fusion, thresholds, reason codes and rescoring."""
