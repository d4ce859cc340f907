"""What a user is told about a corpus."""

from keras_transformer.text.encoded_corpus import EncodedCorpus


def corpus_report(corpus: EncodedCorpus) -> str:
    """One line: the pairs read, kept and dropped, by reason."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in corpus.dropped.items())
    report = f"{corpus.read:,} pairs read, {corpus.kept:,} kept, {corpus.dropped.total():,} dropped"
    return f"{report} ({reasons})" if reasons else report
