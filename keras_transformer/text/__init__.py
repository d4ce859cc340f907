"""Reading, tokenising and batching text. Nothing here knows about layers or decoding."""
