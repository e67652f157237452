"""Text normalisation, pronunciation, syllables and stress."""
