"""The command-line interface. No other package imports click."""
