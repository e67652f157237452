"""Model training. Only the `network` subpackage imports torch."""
