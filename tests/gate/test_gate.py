import numpy as np
import pytest
from scipy.special import expit

from refit_components.data.spec import Column
from refit_components.evaluation.measure import measure
from refit_components.evaluation.scoring import UNITS, Accumulator
from refit_components.features.labels import settle_task
from refit_components.gate.evidence import Evaluation, Evidence
from refit_components.gate.rules import decide
from refit_models.core.errors import InputError
from refit_models.metrics import supervised
from refit_models.metrics.resampling import GROUPS, group_sums

ROWS = 2000


class Night:
    """An eval set with known logits. A model is the truth plus noise of some size, drawn anew for each."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.logits = self.random.normal(0, 2, ROWS)
        self.labels = self.random.random(ROWS) < expit(self.logits)

    def losses(self, noise):
        scores = expit(self.logits + noise * self.random.normal(size=ROWS))
        return np.where(self.labels, scores, 1 - scores)

    def measured(self, in_full, failures=(), **noises):
        rows = np.arange(ROWS)
        # The first quarter of the rows is also a slice.
        units, cells = np.append(rows, rows[:500]), np.append(rows % 1000, GROUPS + rows[:500] % 20)
        accumulator = Accumulator({(UNITS, UNITS): group_sums(np.ones(ROWS), units, cells, 2 * GROUPS)}, dict(failures))
        likelihoods = {model: x if isinstance(x, np.ndarray) else self.losses(x) for model, x in noises.items()}
        for model, values in {"baseline": np.full(ROWS, 0.5), **likelihoods}.items():
            for name, sums in supervised.class_sums(values, values > 0.5, np.ones(ROWS)).items():
                accumulator.sums[model, name] = group_sums(sums, units, cells, 2 * GROUPS)
        metrics = [supervised.METRICS[name] for name in ("log_loss", "accuracy")[: 1 + in_full]]
        return measure(accumulator, metrics, "the class priors", [("region", "north")] * in_full)

    def verdict(self, rules=(), **models):
        return decide(Evidence(Evaluation(measurements=self.measured(bool(rules), **models), limits=dict(rules))))


def test_equally_good_candidates_are_seldom_rejected_and_clearly_worse_ones_nearly_always():
    equal = np.mean([not Night(seed).verdict(candidate=0.3, champion=0.3, anchor=0.3).passed for seed in range(300)])
    worse = np.mean([not Night(seed).verdict(candidate=0.8, champion=0.3).passed for seed in range(200)])
    print(f"rejected: {equal:.1%} of equal candidates, {worse:.1%} of worse ones")
    assert 0.02 < equal < 0.1
    assert worse > 0.98


def test_the_anchor_stops_a_slow_slide():
    def slide(anchored):
        champion = anchor = 0.3
        for seed in range(60):
            candidate, earlier = champion + 0.02, {"anchor": anchor} if anchored and anchor != champion else {}
            if (verdict := Night(seed).verdict(candidate=candidate, champion=champion, **earlier)).passed:
                champion, anchor = candidate, candidate if verdict.anchors else anchor
        return champion

    with_anchor, without = slide(anchored=True), slide(anchored=False)
    print(f"noise after 60 nights: {with_anchor:.2f} with the anchor, {without:.2f} without")
    assert with_anchor < 0.75
    assert without > 1.2


def test_a_first_version_is_judged_against_the_baseline_and_becomes_the_anchor():
    verdict = Night(0).verdict(candidate=0.3)
    assert verdict.passed
    assert verdict.anchors
    assert "the class priors" in verdict.reasons()[0]
    assert not Night(0).verdict(candidate=np.full(ROWS, 0.5)).passed


def test_the_same_model_passes_and_leaves_the_anchor():
    same = Night(0).losses(0.3)
    verdict = Night(0).verdict(candidate=same * (1 - 1e-9), champion=same)
    assert verdict.passed
    assert not verdict.anchors


def test_when_the_champion_collapses_a_lucky_win_over_the_baseline_is_not_enough():
    collapsed, lucky = np.full(ROWS, 0.3), np.resize([0.6, 0.42], ROWS)[Night(0).random.permutation(ROWS)]
    assert Night(0).verdict(candidate=lucky).passed
    assert "Check the data's labels" in Night(0).verdict(candidate=lucky, champion=collapsed).reasons()[0]
    assert Night(0).verdict(candidate=0.3, champion=collapsed).passed


def test_a_metric_that_is_not_finite_is_rejected():
    assert Night(0).verdict(candidate=np.full(ROWS, np.nan)).reasons() == ("The candidate's log_loss is not finite.",)


def test_a_champion_that_cannot_score_is_named_with_the_cause():
    verdict = Night(0).verdict(candidate=1.0, champion=0.0, failures={"champion": "it needs the column 'x'"})
    assert not verdict.passed
    assert "it needs the column 'x'" in verdict.reasons()[-1]


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"accuracy": {"min": 0.99}}, "below the minimum of 0.99"),
        ({"log_loss": {"max": 0.1}}, "above the maximum of 0.1"),
        (
            {"accuracy": {"slices": {"region": {"max_drop": 0.01}}}},
            "where region is 'north' is 0.04 worse than the champion's",
        ),
        ({"accuracy": {"min": 0.5, "max_drop": 0.0}}, None),
    ],
)
def test_limits(rule, reason):
    champion = np.full(ROWS, 0.6)
    champion[500:900] = 0.4
    candidate = np.full(ROWS, 0.8)
    candidate[:20] = 0.4
    candidate[500:600] = 0.4
    verdict = Night(0).verdict(rule, candidate=candidate, champion=champion)
    assert verdict.passed == (reason is None)
    assert (reason or "limits on accuracy are met") in verdict.reasons()[-1]


TEXT, NUMBER = Column(name="y", type="category"), Column(name="y", type="number")


@pytest.mark.parametrize(
    ("label", "values", "task", "classes"),
    [
        (TEXT, "yes no", "binary", ("no", "yes")),
        (NUMBER, "10 9", "binary", ("9", "10")),
        (TEXT, "a b c", "multiclass", ("a", "b", "c")),
        (NUMBER, "0.5 1 1.5", "regression", ()),
        (NUMBER, "100 250 400", "regression", ()),
    ],
)
def test_the_task_is_inferred(label, values, task, classes):
    assert settle_task(label, None, set(values.split()), set(), 1000) == (task, classes)


@pytest.mark.parametrize(
    ("task", "trained", "held_out", "message"),
    [
        (None, {">50K", "<=50K"}, {">50K.", "<=50K."}, r"'>50K' in train and .*'>50K.' in eval.*data.replace"),
        (None, {"a"}, {"a"}, "one class"),
        ("binary", {"a", "b", "c"}, {"a"}, "model.task"),
        (None, set(map(str, range(1001))), {"1"}, "more than 1,000 classes"),
    ],
)
def test_unusable_labels(task, trained, held_out, message):
    with pytest.raises(InputError, match=message):
        settle_task(TEXT, task, trained, held_out, 1000)
