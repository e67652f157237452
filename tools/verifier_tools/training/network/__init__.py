"""Training and export of the neural acoustic model. No other package imports torch."""
