"""Error rates and calibration on labelled utterances, and per-verdict explanations."""
