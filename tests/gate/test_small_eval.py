import pytest

from refit_components.evaluation.evaluate import _too_small
from refit_components.gate.evidence import Estimate, Gap, Measurements


@pytest.mark.parametrize(
    ("loss", "margin", "warned"),
    [(0.4, 0.01, False), (0.65, 0.04, True), (0.699, 0.04, True), (0.7001, 0.0003, False)],
    ids=["a clear lead", "a vague lead", "no lead, loosely measured", "no lead, closely measured"],
)
def test_eval_is_called_too_small_only_if_more_rows_would_help(loss, margin, warned):
    losses = {"candidate": loss, "baseline": 0.7}
    measured = Measurements(
        higher_is_better={"log_loss": False},
        baseline="the class priors",
        units=2000,
        groups=2000,
        estimates={model: {"log_loss": Estimate(value=value, low=0, high=1)} for model, value in losses.items()},
        gaps={"baseline": Gap(low=loss - 0.7 - margin, high=loss - 0.7 + margin)},
        slices=(),
    )
    assert bool(list(_too_small(measured))) == warned
