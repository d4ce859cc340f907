"""The Keras callback that controls a run: its clock, rate, validations, checkpoints and end."""

import collections
import contextlib
import copy
import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_transformer.errors import Interrupted, TrainingError
from keras_transformer.training import adapters
from keras_transformer.training.budget import Budget, RunState
from keras_transformer.training.checkpoints import Checkpoints
from keras_transformer.training.distribution import Devices
from keras_transformer.training.presets import RunOptions
from keras_transformer.training.reporting import Reporter, say
from keras_transformer.training.validation import Validator

_STEPS_IN_A_LOG_ROW = 50
_VALIDATION_SHARE = 0.03  # of a run's minutes. Past it, a validation is skipped
_STEPS_FOR_A_MEAN = 500  # that of a shorter run lags too far behind to be worth a validation
_SOUND_MARGIN = 1.0  # above the least loss so far
_EXPLODED = 3  # times the least loss so far, and times that of a blind guess


class TrainingCallback(keras.callbacks.Callback):
    """Runs on every worker, with one clock, so that all decide alike.

    Only the chief has a `validator` and a `reporter`, and only it writes.
    """

    def __init__(
        self,
        state: RunState,
        budget: Budget,
        options: RunOptions,
        devices: Devices,
        checkpoints: Checkpoints,
        validator: Validator | None,
        reporter: Reporter | None,
    ) -> None:
        super().__init__()
        self.state, self.budget, self.options, self.devices = state, budget, options, devices
        self.checkpoints, self.validator, self.reporter = checkpoints, validator, reporter
        # The tokens and the shape of each batch that is made but not yet trained on.
        self.coming: collections.deque[tuple[int, tuple[int, ...]]] = collections.deque()
        self._compiled: set[Any] = set()
        self._signal = 0
        self._has_logged = False  # at the last step
        self._scores: dict[str, float] = {}  # of the latest validation in this epoch
        self._clock_zero = 0.0
        self._saved_seconds = state.seconds
        self._validation_seconds = 0.0
        self._part = 0  # the fifth of the run that the last step was in

    @property
    def out_of_patience(self) -> bool:
        """Whether early stopping has ended the run."""
        return self.state.validations_since_best >= (self.options.patience or math.inf)

    @property
    def is_over(self) -> bool:
        """Whether there is no step left to make."""
        return self.budget.progress(self.state) == 1 or self.out_of_patience

    def progress(self, step: int) -> float:
        """The share of the run that is before `step`, or that the clock has measured so far."""
        return self.budget.progress(RunState(step, self.state.seconds))

    def around(self, others: Sequence[Any]) -> list[Any]:
        """The callbacks for `fit`. `others` get the rate and the scores, and act before a save."""
        first = keras.callbacks.LambdaCallback(
            on_train_batch_begin=self._begin_step, on_epoch_end=self._add_scores
        )
        return [first, *others, self]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Goes around `fit`, and finishes the run after it.

        Ctrl-C and SIGTERM then give a checkpoint after the step. A second one is final.
        """

        def note(number: int, _: Any) -> None:
            self._signal = number
            signal.signal(number, previous[number])

        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        previous: dict[int, Any] = {n: signal.signal(n, note) or signal.SIG_DFL for n in numbers}
        self.state.finished = False
        try:
            yield
            self._finish()
        finally:
            if self.reporter is not None:
                self.reporter.close()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _begin_step(self, batch: int, logs: Any = None) -> None:
        if self._has_logged:  # not sooner, or the end of an epoch would find them empty
            self.model.reset_metrics()
        self._rate = self.budget.learning_rate(self.state)
        self.model.optimizer.learning_rate = self._rate

    def _add_scores(self, epoch: int, logs: Any) -> None:
        logs.update(self._scores)
        self._scores = {}

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        state, options = self.state, self.options
        row = {name: float(value) for name, value in logs.items()} | {"learning_rate": self._rate}
        state.step += 1
        self._watch_loss(row["loss"])
        tokens, shape = self.coming.popleft()
        # A step that traces the graph, or that XLA compiles for a new shape, counts as start-up.
        program = (self.model.train_function, shape) if options.xla else None
        if program not in self._compiled:
            self._compiled.add(program)
            self._clock_zero, tokens = time.monotonic() - state.seconds, 0
        state.tokens += tokens
        state.seconds, stop_signal = self.devices.highest(
            time.monotonic() - self._clock_zero, self._signal
        )

        progress = self.budget.progress(state)
        validated = self.budget.progress(RunState(state.validated_step, state.validated_seconds))
        part, last_part = (int(p * self.budget.validations) for p in (progress, validated))
        affordable = self._validation_seconds <= _VALIDATION_SHARE * self.budget.seconds * progress
        is_due, self._part = part > max(last_part, self._part), part
        validates = is_due and bool(affordable or progress == 1 or options.patience)
        validates = validates or state.step % options.validate_steps == 0
        if self.reporter is not None:
            self.reporter.show(progress, row["loss"])
        if validates:
            self._scores = self.validate()
            row |= self._scores
        self._has_logged = validates or state.step % _STEPS_IN_A_LOG_ROW == 0
        if self._has_logged and self.reporter is not None:
            self.reporter.log(row)
        if options.checkpoint_steps:
            saves = state.step % options.checkpoint_steps == 0
        else:
            saves = state.seconds - self._saved_seconds >= 60 * options.checkpoint_minutes
        if saves or validates or stop_signal:
            self.save()
        if self.is_over:
            self.model.stop_training = True
        elif stop_signal:
            raise Interrupted(int(stop_signal), state.step)

    def _watch_loss(self, loss: float) -> None:
        """Note how far the weights were sound. Ruined ones may give a finite loss for long."""
        state = self.state
        if not math.isfinite(loss):
            raise self._diverged("the loss is NaN or infinite")
        state.smoothed_loss = 0.9 * (state.smoothed_loss or loss) + 0.1 * loss
        state.least_loss = min(state.least_loss or math.inf, state.smoothed_loss)
        blind = math.log(self.model.output_projection.vocab_size)
        if loss > _EXPLODED * max(state.least_loss, blind):
            raise self._diverged(f"the loss rose from {state.least_loss:.1f} to {loss:,.0f}")
        if loss <= state.least_loss + _SOUND_MARGIN:
            state.sound_step = state.step - 1  # the loss is measured before the update

    def _diverged(self, cause: str) -> TrainingError:
        return self.checkpoints.after_divergence(self.state, cause, self.devices.is_chief)

    def _score(self, validator: Validator, weights: Any, state: RunState, title: str) -> Any:
        merged = adapters.weights_for(validator.translator.model, self.model, weights)
        return validator.validate(merged, state, title)

    def validate(self) -> dict[str, float]:
        """Score the current weights on the chief, and tell the others if they improved."""
        state, scores, start = self.state, {}, time.monotonic()
        state.validated_step, state.validated_seconds = state.step, state.seconds
        if self.validator is not None:
            scores = self._score(
                self.validator, self.model.get_weights(), state, f"Step {state.step}"
            )
        count = state.validations_since_best if self.validator is not None else 0
        highest, seconds = self.devices.highest(count, time.monotonic() - start)
        state.validations_since_best = int(highest)
        self._validation_seconds += seconds
        return scores

    def save(self) -> None:
        """Write a checkpoint, on the chief."""
        self._saved_seconds = self.state.seconds
        if self.devices.is_chief:
            try:
                self.checkpoints.save(self.model, self.state)
            except FloatingPointError as error:
                raise self._diverged(str(error)) from None

    def _finish(self) -> None:
        """Try the means of the weights, and mark the run as complete."""
        if self.state.validated_step < self.state.step:  # resumed with a length already reached
            self.validate()
        if self.validator is not None:
            if self.out_of_patience:
                say(f"Stopped early: no gain in {self.options.patience} validations.")
            for title, mean in self._means():  # on a copy of the state: it is no step of the run
                self._score(self.validator, mean, copy.copy(self.state), title)
            self.validator.choose_preparation()
        self.state.finished = True
        self.save()

    def _means(self) -> Iterator[tuple[str, Any]]:
        if self.checkpoints.keep > 1:
            mean, count = self.checkpoints.average(self.model)
            if count > 1:
                yield f"Mean of {count} checkpoints", mean
        running = self.checkpoints.running_mean
        if running is not None and running.weights and self.state.step >= _STEPS_FOR_A_MEAN:
            yield "Running mean", running.weights
