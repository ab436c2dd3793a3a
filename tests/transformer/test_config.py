import pydantic
import pytest

from refit_models.transformer import TransformerConfig
from refit_models.transformer.training.schedule import TransformerProgress, TransformerSchedule


def test_a_size_fills_in_only_what_is_not_given():
    big = TransformerConfig(size="big", heads=8)
    assert (big.width, big.heads, big.filter, big.decoder_layers, big.batch_tokens) == (1024, 8, 4096, 6, 4096)
    assert TransformerConfig.model_validate_json(big.model_dump_json()) == big


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 1, "steps": 1}, "Keep one"),
        ({"evaluate_every_epochs": 1, "evaluate_every_steps": 1}, "Keep one"),
        ({"pretrained": "a/b", "size": "big"}, "its own sizes"),
        ({"pretrained": "a/b", "vocabulary": "c"}, "its own vocabulary"),
        ({"accelerator": "pod-1"}, "grpc://"),
        ({"heads": 3}, "must divide"),
        ({"size": "huge"}, "'tiny', 'base' or 'big'"),
        ({"width": 8192, "encoder_layers": 64}, "over the limit"),
        ({"table_optimizer": "sgld"}, "'adagrad', 'adam' or 'sgd'"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        TransformerConfig(**settings)


def test_both_sides_share_one_table_whose_adam_follows_the_model():
    config = TransformerConfig(learning_rate=0.01, table_optimizer={"name": "adam", "beta_1": 0.5})
    spec = config.embedding_spec(50)
    source, target = spec.feature_configs().values()
    assert source.table is target.table
    assert (source.table.name, source.table.vocabulary_size, source.table.dim) == ("tbl_tokens", 50, config.width)
    assert (spec.optimizer.rate, spec.optimizer.beta_1, spec.optimizer.beta_2) == (0.01, 0.5, 0.997)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"learning_rate": 0.01}, ("adam", 0.01, 0.997)),
        ({"beta_2": 0.999}, ("adam", 0.005, 0.999)),
        ({"name": "adam", "beta_2": 0.999}, ("adam", 0.005, 0.999)),
        ("adam", ("adam", 0.005, 0.997)),
        ({"name": "sgd"}, ("sgd", 0.1, 0.999)),
    ],
)
def test_the_table_optimizer_is_what_was_written_and_survives_a_dump(written, expected):
    config = TransformerConfig(table_optimizer=written)
    for each in (
        config,
        TransformerConfig(**config.model_dump()),
        TransformerConfig(**config.model_dump(exclude_unset=True)),
    ):
        optimizer = each.embedding_spec(50).optimizer
        assert (optimizer.name, optimizer.rate, optimizer.beta_2) == expected


@pytest.mark.parametrize("step", [1, 100, 16_000, 50_000])
def test_base_has_the_classic_rate(step):
    config = TransformerConfig(size="base")
    rate = config.peak_rate * TransformerSchedule(config, 100).rate_factor(TransformerProgress(steps=step - 1))
    assert rate == pytest.approx(2 * 512**-0.5 * min(1, step / 16_000) / max(step, 16_000) ** 0.5)


def test_linear_decay_heads_for_the_nearest_limit():
    schedule = TransformerSchedule(TransformerConfig(steps=1000, max_minutes=1, warmup_steps=1), 100)
    assert schedule.rate_factor(TransformerProgress(steps=250, seconds=6)) == pytest.approx(0.75)
    assert schedule.rate_factor(TransformerProgress(steps=250, seconds=54)) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("settings", "progress", "limit"),
    [
        ({"size": "base"}, TransformerProgress(epochs=9, epoch_tokens=99), None),
        ({"size": "base"}, TransformerProgress(epochs=10), "epochs"),
        ({"max_minutes": 1}, TransformerProgress(epochs=500, seconds=59), None),
        ({"max_minutes": 1, "steps": 9}, TransformerProgress(seconds=60), "max_minutes"),
        ({"bleu_threshold": 20}, TransformerProgress(epochs=500, evaluations=[{"bleu_uncased": 19}]), None),
        ({"bleu_threshold": 20}, TransformerProgress(evaluations=[{"bleu_uncased": 21}]), "bleu_threshold"),
        ({"bleu_threshold": 20, "steps": 5}, TransformerProgress(steps=5), "steps"),
    ],
)
def test_training_stops_at_the_first_limit(settings, progress, limit):
    assert TransformerSchedule(TransformerConfig(**settings), 100).stopped_by(progress) == limit


def test_evaluations_by_epoch_come_at_its_end():
    due = TransformerSchedule(TransformerConfig(evaluate_every_epochs=2), 100).evaluation_is_due
    assert due(TransformerProgress(steps=7, epochs=2))
    assert not due(TransformerProgress(steps=8, epochs=2, epoch_steps=1))
    assert not due(TransformerProgress(steps=1000, epochs=3))
