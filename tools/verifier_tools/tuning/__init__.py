"""Calibration and threshold selection on labelled utterances."""
