"""What earlier releases stored of a run, in today's form. Nothing else in `training` knows of it.

run.json     Format 1 has no `chosen`, `parts` or preset. Formats 1 and 2 lack the options that
             came later, and may name mixed lengths. Such a run goes on with whole batches.
checkpoints  Format 1 has the variables by position: `weights/N` in the order of
             `model.weights`, and `training/N` for the seeds and then the optimiser's variables.
             The tests' stored runs hold the layers to that order.
the model    Format 1 records the scores of one validation set, without chrF.
"""

from typing import Any

from keras_transformer.training.presets import PLAIN


def upgrade_record(record: dict[str, Any], preset: str, start_width: int | None) -> dict[str, Any]:
    """A run.json of format 1 or 2. `start_width` is that of the model that the run fine-tunes."""
    identity = PLAIN | {"preset": preset, "clean": False, "prepare": True}
    identity |= record["identity"]
    chosen = {name: identity[name] for name in PLAIN}
    chosen |= record.get("chosen") or _first_defaults(preset, start_width)
    for values in (identity, chosen):
        values.pop("mixed_lengths", None)
    return {"identity": identity, "chosen": chosen, "parts": record.get("parts", 2)}


def _first_defaults(preset: str, start_width: int | None) -> dict[str, Any]:
    """The values that a run of format 1 had where no flag gave one."""
    values: dict[str, Any] = {"aligned_start": False}
    if preset in ("tiny", "small"):
        values["batch_tokens"] = 3072
    if start_width is not None:
        values |= {"learning_rate": 0.04 / start_width}
    elif preset in ("tiny", "small"):
        values["dropout_rate"] = 0.15 if preset == "tiny" else 0.2
    return values


def variables_by_position(model: Any) -> dict[str, Any]:
    """The variables of a compiled model, under the keys of a checkpoint of format 1."""
    weights = set(map(id, model.weights))
    others = [v for v in model.variables if id(v) not in weights] + list(model.optimizer.variables)
    named = {f"weights/{index}": weight for index, weight in enumerate(model.weights)}
    return named | {f"training/{index}": variable for index, variable in enumerate(others)}


def validation_sets(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """What a kept model scored on each set."""
    return metadata.get("validation_sets") or [{"scores": {"chrf": 0} | metadata["validation"]}]
