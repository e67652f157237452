"""Number grouping from prosody."""
