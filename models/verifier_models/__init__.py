"""The shipped models, their cards and their language data."""
