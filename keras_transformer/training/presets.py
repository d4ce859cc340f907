"""Everything that a training run can be told, and the presets. Each field is also a flag."""

import dataclasses
import math
from typing import Any

from keras_transformer.errors import InputError


def _option(
    group: str, default: Any, help: str, *, least: float = 0, below: float = math.inf, **more: Any
) -> Any:
    return dataclasses.field(
        default=default, metadata={"group": group, "help": help, "range": (least, below), **more}
    )


def flag(name: str) -> str:
    """The command-line form of an option's name."""
    return "--" + name.replace("_", "-")


def as_typed(name: str, value: Any) -> str:
    """The flag that gives an option that value."""
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return f"{flag(name)} {value:g}" if isinstance(value, float) else f"{flag(name)} {value}"


class _Checked:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value, choices = getattr(self, field.name), field.metadata.get("choices")
            least, below = field.metadata["range"]
            if choices and value not in choices:
                raise InputError(f"{flag(field.name)} is one of {', '.join(choices)}, not {value}.")
            if isinstance(value, int | float) and not least <= value < below:
                rule = "above 0" if least == _POSITIVE else f"at least {least}"
                if below < math.inf:
                    rule += " and at most 1" if below == _UP_TO_1 else f" and below {below}"
                raise InputError(f"{flag(field.name)} must be {rule}, not {value}.")


_POSITIVE, _UP_TO_1 = 1e-30, 1.0000001
# What `--help` says of a value that `tailoring` sets.
_CHOSEN = "chosen from the corpus and the length of the run"
_GROWS = "; more for a large corpus and a long run, or on a GPU"
ACTIVATIONS = ("relu", "gelu", "swish")

# The groups of `train --help`.
EVERYDAY, DATA, VALIDATION, MODEL = "Everyday", "Data", "Validation and checkpoints", "Model"
OPTIMIZER, REGULARIZATION, HARDWARE = "Optimiser", "Regularisation", "Speed and hardware"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(_Checked):
    """A model's shape and how to train it. The defaults are the `tiny` preset.

    Each field is a flag of `keras-transformer train`, whose `--help` says what it does.
    """

    minutes: float | None = _option(EVERYDAY, 10, "Train for this long.", least=_POSITIVE)
    epochs: float | None = _option(EVERYDAY, 100, "Train for this many epochs.", least=_POSITIVE)
    steps: int | None = _option(EVERYDAY, None, "Train for this many updates.", least=1)

    vocab_size: int | None = _option(
        DATA,
        None,
        "The most subword pieces to learn.",
        tiny="5120; more for varied words, for Chinese, or for a large corpus and a long run",
        least=270,
        below=2**20,
    )
    max_seq_len: int = _option(DATA, 256, "The most tokens in a sentence.", least=2, below=65537)
    made_pairs: float = _option(
        DATA,
        0.2,
        "Synthetic pairs to add for each real one. They teach protected spans, words and typos.",
        below=_UP_TO_1,
    )
    rare_words: float = _option(
        DATA,
        8.0,
        "Data augmentation: how often an epoch substitutes each rare word for a common one.",
        tiny="8; none under three epochs, or outside 5,000 to 80,000 pairs",
    )
    swaps: float = _option(
        DATA,
        0.3,
        "Data augmentation: the share of aligned words to swap for similar ones, on both sides.",
        below=_UP_TO_1,
        tiny="0.3; 0.2 beside rare words; none under three epochs or 5,000 pairs",
    )

    num_layers: int = _option(MODEL, 4, "Encoder layers.", least=1, tiny=f"4{_GROWS}")
    num_decoder_layers: int = _option(MODEL, 2, "Decoder layers.", least=1, tiny=f"2{_GROWS}")
    d_model: int = _option(MODEL, 128, "Width of the model.", least=1, tiny=f"128{_GROWS}")
    num_heads: int = _option(MODEL, 4, "Attention heads.", least=1, tiny=f"4{_GROWS}")
    dff: int = _option(MODEL, 384, "Feed-forward width.", least=1, tiny=f"384{_GROWS}")
    norm_first: bool = _option(MODEL, True, "Pre-norm, in place of the paper's post-norm.")
    activation: str = _option(MODEL, "relu", "Feed-forward activation.", choices=ACTIVATIONS)
    tie_embeddings: str = _option(
        MODEL,
        "all",
        "Embeddings to share.",
        choices=("none", "target", "inputs", "all"),
        tiny="all; none for a large corpus under three epochs",
    )
    rotary: bool = _option(MODEL, True, "Rotary positions (RoPE) in self-attention.")
    aligned_start: bool = _option(
        MODEL, True, "Initialise embeddings and attention from word alignments and co-occurrence."
    )
    lora_rank: int | None = _option(
        MODEL, None, "With --init: train only LoRA adapters of this rank.", least=1, below=1025
    )

    optimizer: str = _option(
        OPTIMIZER, "muon", "Muon updates the kernels, Adam the rest.", choices=("muon", "adam")
    )
    quick_muon: bool = _option(OPTIMIZER, True, "Three Newton-Schulz steps in Muon, not five.")
    batch_tokens: int = _option(
        OPTIMIZER, 3072, "Tokens in an update, over all devices.", least=1, tiny=_CHOSEN
    )
    learning_rate: float | None = _option(
        OPTIMIZER,
        6e-3,
        "Peak learning rate.",
        least=_POSITIVE,
        tiny="0.006; less for a wider model, and with --init",
    )
    schedule: str = _option(
        OPTIMIZER,
        "linear",
        "Linear decay to zero, or the paper's inverse square root.",
        choices=("linear", "paper"),
    )
    warmup_steps: int = _option(OPTIMIZER, 50, "Warm-up steps; fewer in a short run.", least=1)
    decay_from: float = _option(OPTIMIZER, 0.2, "Share of the run before linear decay.", below=1)
    min_steps: int = _option(
        OPTIMIZER, 0, "The fewest updates in a run of --epochs.", tiny="0; 400 with --init"
    )
    clip_norm: float = _option(OPTIMIZER, 0.0, "Clip the gradient's global norm; 0 is off.")

    dropout_rate: float = _option(
        REGULARIZATION, 0.15, "Dropout on embeddings and sublayer outputs.", below=1, tiny=_CHOSEN
    )
    attention_dropout_rate: float = _option(
        REGULARIZATION, 0.0, "Dropout on attention weights.", below=1
    )
    label_smoothing: float = _option(REGULARIZATION, 0.1, "Label smoothing.", below=1)
    weight_decay: float = _option(
        REGULARIZATION,
        0.08,
        "Decoupled weight decay of the kernels.",
        tiny="0.08; more for a small corpus",
    )
    embedding_decay: float = _option(
        REGULARIZATION, 0.0, "With Muon: weight decay of the embeddings.", tiny=_CHOSEN
    )
    consistency: float = _option(
        REGULARIZATION, 0.0, "R-Drop loss weight.", tiny="0; 2 for many epochs on a GPU"
    )
    scheduled_sampling: float = _option(
        REGULARIZATION, 0.0, "Share of decoder inputs that the model predicts.", below=_UP_TO_1
    )
    focus: float = _option(
        REGULARIZATION,
        0.4,
        "Last share of the run, in which unlikely tokens count less (TaiLr) and dropout is lower.",
        below=_UP_TO_1,
        tiny="0.4; none under three epochs or with --keep-best loss",
    )

    average_last: int = _option(
        VALIDATION, 1, "Checkpoint averaging: also try the mean of this many.", least=1
    )
    running_mean: bool = _option(VALIDATION, True, "Also try a moving average of the weights.")

    accumulation_steps: int = _option(
        HARDWARE,
        1,
        "Gradient accumulation: compute a batch in this many pieces.",
        least=1,
        tiny="1; on a GPU as many as its memory needs",
    )
    sampled_pieces: int = _option(
        HARDWARE,
        1000,
        "Sampled softmax: pieces to score beside a batch's own; 0 is all.",
        tiny="1000; 0 on a GPU",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(_Checked):
    """How a run is carried out, whatever its recipe."""

    seed: int = _option(
        DATA, 0, "Fixes the weights, the data order and the held-out split.", below=2**31
    )
    clean: bool = _option(DATA, False, "Drop the doubtful pairs that the corpus report counts.")
    prepare: bool = _option(DATA, True, "Normalise text and protect spans, in training and in use.")

    validate_steps: int = _option(
        VALIDATION, 5000, "Validate this often, and at each fifth of the run.", least=1
    )
    keep_best: str = _option(
        VALIDATION, "bleu", "The metric that picks the best model.", choices=("bleu", "loss")
    )
    patience: int | None = _option(
        VALIDATION, None, "Early stopping: validations with no gain.", least=1
    )
    checkpoint_minutes: float = _option(
        VALIDATION, 5, "Save a checkpoint this often.", least=_POSITIVE
    )
    checkpoint_steps: int | None = _option(
        VALIDATION, None, "Save one every so many steps instead.", least=1
    )
    tensorboard: bool = _option(VALIDATION, False, "Also write the log for TensorBoard.")

    precision: str = _option(
        HARDWARE,
        "float32",
        "Keras' dtype policy.",
        choices=("float32", "mixed_float16", "mixed_bfloat16"),
    )
    xla: bool = _option(HARDWARE, False, "Compile the step with XLA, for a few fixed shapes.")


# What fine-tuning does without. The paper also lacks the rest of `PLAIN`.
SWITCHED_OFF: dict[str, Any] = {
    "embedding_decay": 0.0,
    "sampled_pieces": 0,
    "quick_muon": False,
    "focus": 0.0,
    "rare_words": 0.0,
    "swaps": 0.0,
    "running_mean": False,
}
PLAIN: dict[str, Any] = SWITCHED_OFF | {"rotary": False, "made_pairs": 0.0}

_PAPER = Recipe(
    num_layers=6,
    num_decoder_layers=6,
    d_model=512,
    num_heads=8,
    dff=2048,
    norm_first=False,
    vocab_size=37_000,
    dropout_rate=0.1,
    optimizer="adam",
    schedule="paper",
    learning_rate=None,  # that of WarmupSchedule
    warmup_steps=4000,
    weight_decay=0.0,
    batch_tokens=25_000,
    accumulation_steps=8,
    average_last=5,
    minutes=None,
    epochs=None,
    steps=100_000,
    aligned_start=False,
    **PLAIN,
)

PRESETS: dict[str, Recipe] = {
    "tiny": Recipe(),
    "small": Recipe(
        dropout_rate=0.2,
        consistency=2.0,
        learning_rate=5e-3,
        minutes=100,
        focus=0.0,
        rare_words=0.0,
        running_mean=False,
    ),
    "classic": dataclasses.replace(
        _PAPER,
        num_layers=4,
        num_decoder_layers=4,
        d_model=128,
        dff=512,
        vocab_size=8000,
        batch_tokens=2048,
        accumulation_steps=1,
        average_last=1,
        epochs=20,
        steps=None,
    ),
    "base": _PAPER,
    "big": dataclasses.replace(
        _PAPER,
        d_model=1024,
        num_heads=16,
        dff=4096,
        dropout_rate=0.3,
        average_last=20,
        steps=300_000,
    ),
}
"""The recipes by name: `tiny`, `small`, `classic`, `base` and `big`."""

BUDGET = ("minutes", "epochs", "steps")
SHAPE = (
    *("num_layers", "num_decoder_layers", "d_model", "num_heads", "dff"),
    *("norm_first", "activation", "tie_embeddings", "max_seq_len", "rotary"),
)
DROPOUT = ("dropout_rate", "attention_dropout_rate")
CLASSES = (  # that the command line can name
    *("model_cls", "attention_cls", "feed_forward_cls", "norm_cls", "embedding_cls"),
    *("encoder_layer_cls", "decoder_layer_cls"),
)
