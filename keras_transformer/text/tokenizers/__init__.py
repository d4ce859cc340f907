"""Text to ids and back: our own vocabulary, and those of imported models."""
