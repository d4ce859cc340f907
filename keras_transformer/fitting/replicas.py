"""Making the replicas of a strategy update as one device would."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.layers.types import Tensor


def as_one(optimizer: Any, gradients: list[Tensor | None]) -> list[Tensor | None]:
    """Prepare one replica's gradients for `optimizer`, which will sum them over the replicas.

    Keras clips each replica's gradient before it sums, and looks for an overflow of float16 in the
    first replica's alone. Here each gets an equal share of the clipped sum, overflows included.
    """
    replica = tf.distribute.get_replica_context()
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    clips = inner.global_clipnorm or inner.clipnorm or inner.clipvalue
    may_overflow = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    if replica.num_replicas_in_sync == 1 or not (clips or may_overflow):
        return gradients
    scale = optimizer.scale_loss(1.0)
    present = [g / tf.cast(scale, g.dtype) for g in gradients if g is not None]
    clipped = iter(_clip(inner, replica.all_reduce("SUM", present)))
    share = scale / replica.num_replicas_in_sync
    return [None if g is None else next(clipped) * tf.cast(share, g.dtype) for g in gradients]


def _clip(optimizer: Any, gradients: list[Tensor]) -> list[Tensor]:
    if optimizer.clipnorm:
        return [tf.clip_by_norm(g, optimizer.clipnorm) for g in gradients]
    if optimizer.global_clipnorm:
        return tf.clip_by_global_norm(gradients, optimizer.global_clipnorm)[0]
    if limit := optimizer.clipvalue:  # an infinity must stay, for the loss scaling to see
        return [
            tf.where(tf.math.is_inf(g), g, tf.clip_by_value(g, -limit, limit)) for g in gradients
        ]
    return gradients
