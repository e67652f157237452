"""File and section codecs."""
