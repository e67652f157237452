"""Messages and codecs, with no I/O."""
