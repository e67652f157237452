"""Construction and reading of labelled data sets."""
