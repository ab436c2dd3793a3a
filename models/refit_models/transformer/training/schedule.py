"""How far training has come, and what follows from that: the rate, when to evaluate and when to stop."""

import dataclasses

from refit_models.transformer.config import TransformerConfig


@dataclasses.dataclass
class TransformerProgress:
    """All that training knows besides its variables. Checkpoints store these fields by name."""

    steps: int = 0
    epochs: int = 0
    """Whole passes over the data."""
    epoch_steps: int = 0
    epoch_tokens: int = 0
    """Target tokens of the pass that is under way."""
    seconds: float = 0.0
    evaluations: list[dict[str, float]] = dataclasses.field(default_factory=list)


class TransformerSchedule:
    """The limits and the learning rate of a run. `epoch_tokens` counts the target tokens of one pass."""

    def __init__(self, config: TransformerConfig, epoch_tokens: int) -> None:
        self._config, self._epoch_tokens = config, epoch_tokens
        open_ended = not (config.epochs or config.steps or config.max_minutes) and config.bleu_threshold is None
        default_epochs = 3 if config.pretrained else 30 if config.size == "tiny" else 10
        self._epochs = default_epochs if open_ended else config.epochs

    def epochs_done(self, progress: TransformerProgress) -> float:
        return progress.epochs + progress.epoch_tokens / self._epoch_tokens

    def _spent(self, progress: TransformerProgress) -> dict[str, float]:
        """Returns the share that is used up of each limit that is set."""
        limits = {
            "epochs": (self.epochs_done(progress), self._epochs),
            "steps": (progress.steps, self._config.steps),
            "max_minutes": (progress.seconds / 60, self._config.max_minutes),
        }
        return {key: used / limit for key, (used, limit) in limits.items() if limit}

    def share_done(self, progress: TransformerProgress) -> float | None:
        """Returns the share that is used up of the nearest limit, or None if there is no limit."""
        return min(1, max(spent.values())) if (spent := self._spent(progress)) else None

    def rate_factor(self, progress: TransformerProgress) -> float:
        """Returns the next step's learning rate over the peak rate.

        It rises linearly during the warm-up. It falls linearly to zero at the nearest limit, or else as 1/√step.
        """
        step, warmup, done = progress.steps + 1, self._config.warmup_steps, self.share_done(progress)
        if self._config.decay == "linear" and done is not None:
            return min(1, step / warmup) * (1 - done)
        return min(step / warmup, (warmup / step) ** 0.5)

    def evaluation_is_due(self, progress: TransformerProgress) -> bool:
        if every := self._config.evaluate_every_epochs:
            return progress.epoch_steps == 0 and progress.epochs % every == 0
        return progress.steps % (self._config.evaluate_every_steps or 1000) == 0

    def stopped_by(self, progress: TransformerProgress) -> str | None:
        """Returns the key of the limit that training has reached, if any."""
        threshold = self._config.bleu_threshold
        if threshold is not None and progress.evaluations and progress.evaluations[-1]["bleu_uncased"] >= threshold:
            return "bleu_threshold"
        return next((key for key, share in self._spent(progress).items() if share >= 1), None)
