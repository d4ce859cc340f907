"""Sentences and ids: tokenizers, preparing and restoring text, and batching."""
