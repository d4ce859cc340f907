"""Greedy search, sampling and beam search over a step function. Nothing here knows a layer."""
