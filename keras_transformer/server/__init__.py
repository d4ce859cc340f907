"""Translators behind HTTP."""
