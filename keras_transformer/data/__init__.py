"""From pairs to batches: the corpus, its word alignment, synthetic pairs and augmentation."""
