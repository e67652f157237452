"""Parsers of decoder output formats."""
