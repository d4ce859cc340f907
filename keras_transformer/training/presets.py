"""Everything that a training run can be told, and the presets. Each field is also a flag."""

import dataclasses
import math
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.training import fine_tuning


def _option(
    default: Any, help: str, *, least: float = 0, below: float = math.inf, **more: Any
) -> Any:
    return dataclasses.field(
        default=default, metadata={"help": help, "range": (least, below), **more}
    )


def flag(name: str) -> str:
    """The command-line form of an option's name."""
    return "--" + name.replace("_", "-")


class _Checked:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value, choices = getattr(self, field.name), field.metadata.get("choices")
            least, below = field.metadata["range"]
            if choices and value not in choices:
                raise InputError(f"{flag(field.name)} is one of {', '.join(choices)}, not {value}.")
            if isinstance(value, int | float) and not least <= value < below:
                rule = "above 0" if least == _POSITIVE else f"at least {least}"
                rule += f" and below {below}" if below < math.inf else ""
                raise InputError(f"{flag(field.name)} must be {rule}, not {value}.")


_POSITIVE = 1e-30
# What `--help` says of a value that `tailoring` sets.
_CHOSEN = "chosen from the corpus and the length of the run"
_GROWS = "; more for a large corpus and a long run"


@dataclasses.dataclass(frozen=True)
class Recipe(_Checked):
    """A model's shape and how to train it. The defaults are the `tiny` preset."""

    num_layers: int = _option(4, "Encoder layers.", least=1, tiny=f"4{_GROWS}")
    num_decoder_layers: int = _option(2, "Decoder layers.", least=1, tiny=f"2{_GROWS}")
    d_model: int = _option(128, "Width of the model.", least=1, tiny=f"128{_GROWS}")
    num_heads: int = _option(4, "Attention heads.", least=1, tiny=f"4{_GROWS}")
    dff: int = _option(384, "Width of the feed-forward networks.", least=1, tiny=f"384{_GROWS}")
    norm_first: bool = _option(True, "Normalise before each sublayer, not after.")
    activation: str = _option(
        "relu", "Of the feed-forward networks.", choices=("relu", "gelu", "swish")
    )
    tie_embeddings: str = _option(
        "all",
        "Embeddings to share.",
        choices=("none", "target", "all"),
        tiny="all; none for a large corpus under three epochs",
    )
    max_seq_len: int = _option(256, "The most tokens in a sentence.", least=2, below=65537)
    vocab_size: int | None = _option(
        None,
        "The most subword pieces to learn.",
        tiny="5120; more for varied words, for Chinese, or for a large corpus and a long run",
        least=270,
        below=2**20,
    )
    dropout_rate: float = _option(
        0.15, "On embeddings and sublayer outputs.", below=1, tiny=_CHOSEN
    )
    attention_dropout_rate: float = _option(0.0, "On attention weights.", below=1)
    label_smoothing: float = _option(0.1, "The share of each label to spread.", below=1)
    scheduled_sampling: float = _option(0.0, "Share of decoder inputs to predict.", below=1.0000001)
    consistency: float = _option(0.0, "Pass each batch twice, and pull the two together.")
    optimizer: str = _option("muon", "Muon updates the layers' kernels.", choices=("muon", "adam"))
    schedule: str = _option("linear", "How the rate falls.", choices=("linear", "paper"))
    learning_rate: float | None = _option(
        6e-3,
        "The peak rate.",
        least=_POSITIVE,
        tiny="0.006; less for a wider model, and with --init",
    )
    warmup_steps: int = _option(50, "Steps until the peak; fewer in a short run.", least=1)
    decay_from: float = _option(0.2, "The share of the run before the linear fall.", below=1)
    weight_decay: float = _option(
        0.08,
        "Of the layers' kernels, relative to their rate.",
        tiny="0.08; more for a small corpus",
    )
    clip_norm: float = _option(0.0, "The gradient's greatest norm; 0 is off.")
    batch_tokens: int = _option(
        3072, "Tokens in an update, over all devices.", least=1, tiny=_CHOSEN
    )
    accumulation_steps: int = _option(1, "Compute a batch in this many pieces.", least=1)
    average_last: int = _option(1, "Also try the mean of this many last checkpoints.", least=1)
    minutes: float | None = _option(10, "Train for this long.", least=_POSITIVE)
    epochs: float | None = _option(100, "Train for this many passes.", least=_POSITIVE)
    steps: int | None = _option(None, "Train for this many updates.", least=1)
    rotary: bool = _option(True, "Rotary positions in self-attention.")
    made_pairs: float = _option(
        0.2, "Pairs to add for each, to teach spans, single words and typos.", below=1.0000001
    )
    aligned_start: bool = _option(
        True, "Start embeddings and attention from word alignments, contexts and neighbours."
    )
    swaps: float = _option(
        0.3,
        "The share of aligned words to swap for like ones, on both sides.",
        below=1.0000001,
        tiny="0.3; none under three epochs or 5,000 pairs",
    )
    embedding_decay: float = _option(0.0, "With Muon: of the embeddings.", tiny=_CHOSEN)
    sampled_pieces: int = _option(
        1000, "A step scores its own pieces and about this many more; 0 is all."
    )
    mixed_lengths: bool = _option(
        True, "Make each batch of two halves, whose sentences differ in length.", tiny="on a CPU"
    )
    quick_muon: bool = _option(True, "Muon orthogonalises in three steps, not five.")
    focus: float = _option(
        0.4,
        "The last share of the run, with less dropout and less weight on unlikely tokens.",
        below=1.0000001,
        tiny="0.4; none under three epochs or with --keep-best loss",
    )
    rare_words: float = _option(
        8.0,
        "How often an epoch puts each rare word, on both sides, in place of a common one.",
        tiny="8; none under three epochs, or outside 5,000 to 80,000 pairs",
    )
    lora_rank: int | None = _option(
        None, "With --init: train only LoRA adapters of this rank.", least=1, below=1025
    )
    running_mean: bool = _option(True, "Also try a mean of the weights, of the late steps most.")


@dataclasses.dataclass(frozen=True)
class RunOptions(_Checked):
    """How a run is carried out, whatever its recipe."""

    seed: int = _option(0, "Fixes the weights, the data order and the held-out split.", below=2**31)
    precision: str = _option(
        "float32", "Keras' dtype policy.", choices=("float32", "mixed_float16", "mixed_bfloat16")
    )
    xla: bool = _option(False, "Compile the step with XLA, on batches of a few fixed shapes.")
    validate_steps: int = _option(
        5000, "Validate this often, and at each fifth of the run.", least=1
    )
    keep_best: str = _option("bleu", "What picks the best model.", choices=("bleu", "loss"))
    patience: int | None = _option(None, "Stop after this many validations with no gain.", least=1)
    checkpoint_minutes: float = _option(5, "Save a checkpoint this often.", least=_POSITIVE)
    checkpoint_steps: int | None = _option(None, "Save one every so many steps instead.", least=1)
    tensorboard: bool = _option(False, "Also write the log for TensorBoard.")
    clean: bool = _option(False, "Drop the doubtful pairs that the report on a corpus counts.")
    prepare: bool = _option(True, "Normalise text and protect its spans, in training and in use.")


# What fine-tuning and the paper do without, and so does a run that has no record of it.
SWITCHED_OFF: dict[str, Any] = {
    "swaps": 0.0,
    "embedding_decay": 0.0,
    "sampled_pieces": 0,
    "mixed_lengths": False,
    "quick_muon": False,
    "focus": 0.0,
    "rare_words": 0.0,
    "running_mean": False,
}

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
    rotary=False,
    made_pairs=0.0,
    aligned_start=False,
    **SWITCHED_OFF,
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
CLASSES = ("attention_cls", "feed_forward_cls", "encoder_layer_cls", "decoder_layer_cls")


def choose_recipe(preset: str, changes: dict[str, Any], start: dict[str, Any] | None) -> Recipe:
    """The preset with the user's `changes`. `start` configures the model to fine-tune."""
    if preset not in PRESETS:
        raise InputError(f"--preset is one of {', '.join(PRESETS)}, not {preset}.")
    budget = [flag(name) for name in BUDGET if name in changes]
    if len(budget) > 1:
        raise InputError(f"Give only one of {' and '.join(budget)}.")
    values: dict[str, Any] = dict.fromkeys(BUDGET) if budget else {}
    if "num_layers" in changes:  # as in the Transformer, it sets both depths
        values["num_decoder_layers"] = changes["num_layers"]
    if start is not None:
        if fixed := [flag(name) for name in (*SHAPE, "vocab_size") if name in changes]:
            raise InputError(f"The model of --init fixes {', '.join(fixed)}. Leave that out.")
        values |= SWITCHED_OFF | fine_tuning.recipe_values(
            start["d_model"], start["weight_size"], "lora_rank" in changes
        )
        values |= {name: start[name] for name in (*DROPOUT, "max_seq_len") if name in start}
        values["rotary"] = False  # it is the model's to say
        values |= {} if budget else {"epochs": fine_tuning.EPOCHS, "steps": None}
    elif "lora_rank" in changes:
        raise InputError("--lora-rank adapts a trained model. Name one with --init.")
    recipe = dataclasses.replace(PRESETS[preset], **values | changes)
    if recipe.d_model % recipe.num_heads:
        raise InputError(f"--num-heads {recipe.num_heads} must divide --d-model {recipe.d_model}.")
    if recipe.rotary and recipe.d_model // recipe.num_heads % 2:
        if "rotary" in changes:
            raise InputError("--rotary needs an even --d-model / --num-heads.")
        return dataclasses.replace(recipe, rotary=False)
    return recipe
