"""Sentence pairs from files and named data sets, and the report on them."""
