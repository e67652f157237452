"""Audio, manifest, transcript and decoder output formats; verdict and status text."""
