"""From pairs to batches and first weights. Start at `Corpus`, in corpus.py."""
