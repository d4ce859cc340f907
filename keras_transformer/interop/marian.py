"""Converting a Marian (OPUS-MT) model in Hugging Face's layout into this package's layers."""

from typing import Any

from keras_transformer.interop.checkpoint import Checkpoint
from keras_transformer.interop.marian_weights import load_weights
from keras_transformer.model import Transformer
from keras_transformer.text.tokenizers.marian import MarianTokenizer

_MOST_PIECES_WITHOUT_IDS = 100  # or a tenth. A sound model lacks a few rare ones
_ACTIVATIONS = {"swish": "silu", "silu": "silu", "relu": "relu", "gelu": "gelu"}
_SIZES = (
    *("d_model", "vocab_size", "max_position_embeddings", "encoder_layers", "decoder_layers"),
    *("encoder_attention_heads", "decoder_attention_heads", "encoder_ffn_dim", "decoder_ffn_dim"),
)
# The value that we need, and the one that Hugging Face assumes where a configuration has none.
_SWITCHES = {
    "model_type": ("marian", None),
    "scale_embedding": (True, False),
    "share_encoder_decoder_embeddings": (True, True),
    "tie_word_embeddings": (True, True),
    "static_position_embeddings": (True, True),
    "normalize_before": (False, False),
    "normalize_embedding": (False, False),
    "add_final_layer_norm": (False, False),
    "separate_vocabs": (False, False),
}


def convert(
    checkpoint: Checkpoint, source_prefix: str
) -> tuple[Transformer, MarianTokenizer, dict[str, Any]]:
    """Return the model, its tokenizer, and the languages that it names."""
    ids, options = checkpoint.json("vocab.json"), checkpoint.json("tokenizer_config.json", False)
    config = checkpoint.config | {"separate_vocabs": options.get("separate_vocabs", False)}
    lacking = checkpoint.lacks("vocab.json", "source.spm", "target.spm")
    if reasons := lacking + _unsupported(config, ids):
        raise checkpoint.refusal(reasons)
    try:
        pieces = checkpoint.read("source.spm"), checkpoint.read("target.spm")
        tokenizer = MarianTokenizer(*pieces, ids, source_prefix)
    except RuntimeError as error:
        raise checkpoint.refusal(["source.spm or target.spm is no SentencePiece model"]) from error
    without, count = tokenizer.count_pieces_without_ids()
    if without > max(_MOST_PIECES_WITHOUT_IDS, count // 10):
        raise checkpoint.refusal(
            [
                f"vocab.json lacks {without:,} of the {count:,} pieces of source.spm, so the model "
                "could not read its source. It was probably trained with two vocabularies"
            ]
        )
    tokenizer.encode(["a"])  # refuses a prefix that names an unknown language

    model = Transformer(
        config["encoder_layers"],
        config["d_model"],
        config["encoder_attention_heads"],
        config["encoder_ffn_dim"],
        config["vocab_size"],
        config["vocab_size"],
        config["max_position_embeddings"],
        config.get("dropout", 0.1),
        num_decoder_layers=config["decoder_layers"],
        attention_dropout_rate=config.get("attention_dropout", 0.0),
        activation=_ACTIVATIONS[config.get("activation_function", "gelu")],
        norm_epsilon=1e-5,
        tie_embeddings="all",
        output_bias=True,
        sinusoid_layout="concatenated",
        pad_id=tokenizer.pad_id,
    )
    model.build()
    if reasons := load_weights(model, checkpoint.tensors()):
        raise checkpoint.refusal(reasons)
    languages = {f"{side}_language": options.get(f"{side}_lang") for side in ("source", "target")}
    return model, tokenizer, {name: code for name, code in languages.items() if code}


def _unsupported(config: dict[str, Any], ids: dict[str, int]) -> list[str]:
    reasons = [
        f"{name} is {config.get(name, default)}, not {needed}"
        for name, (needed, default) in _SWITCHES.items()
        if config.get(name, default) != needed
    ]
    if absent := [
        name for name in _SIZES if not isinstance(config.get(name), int) or config[name] < 1
    ]:
        reasons.append(f"config.json does not give {', '.join(absent)}")
    if (activation := config.get("activation_function", "gelu")) not in _ACTIVATIONS:
        reasons.append(f"activation_function is {activation}, not one of {', '.join(_ACTIVATIONS)}")
    for first, second in [
        ("encoder_attention_heads", "decoder_attention_heads"),
        ("encoder_ffn_dim", "decoder_ffn_dim"),
        ("vocab_size", "decoder_vocab_size"),
        ("pad_token_id", "decoder_start_token_id"),
    ]:
        if config.get(second) not in (None, config.get(first)):
            reasons.append(f"{second} is {config[second]}, unlike {first} ({config.get(first)})")
    if not ids:
        return reasons
    if set(ids.values()) != set(range(len(ids))) or len(ids) != config.get("vocab_size"):
        reasons.append(
            f"vocab.json does not number vocab_size={config.get('vocab_size')} pieces from 0"
        )
    for piece, name in {"<pad>": "pad_token_id", "</s>": "eos_token_id", "<unk>": None}.items():
        if piece not in ids or config.get(name or "", ids[piece]) != ids[piece]:
            reasons.append(f"vocab.json has no {piece}" + (f" at {name}" if name else ""))
    return reasons
