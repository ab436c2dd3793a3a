import pytest
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.embedding import EmbeddingConfigSpec, Feature, Table, TableOptimizer
from refit_models.nn.tables import per_core_batch_size

API = tf.tpu.experimental.embedding
VIDEO = Table(name="video", vocabulary_size=50, dimension=4, combiner="sqrtn")
USER = Table(name="user", vocabulary_size=9, dimension=2, initializer="zeros")
FEATURES = {"watched": VIDEO, "liked": VIDEO, "user": USER}


def test_it_yields_tensorflows_configs_with_shared_tables():
    configs = EmbeddingConfigSpec(FEATURES, "adagrad").feature_configs()
    assert all(isinstance(config, API.FeatureConfig) for config in configs.values())
    video = configs["watched"].table
    assert video is configs["liked"].table
    assert (video.name, video.vocabulary_size, video.dim, video.combiner) == ("tbl_video", 50, 4, "sqrtn")
    assert not configs["user"].table.initializer((9, 2)).numpy().any()


@pytest.mark.parametrize(("name", "kind"), [("adagrad", API.Adagrad), ("Adam", API.Adam), ("sgd", API.SGD)])
def test_the_limit_clips_weights_and_not_gradients(name, kind):
    optimizer = EmbeddingConfigSpec(FEATURES, name, clipping_limit=0.5).tpu_optimizer()
    assert isinstance(optimizer, kind)
    assert (optimizer.clip_weight_min, optimizer.clip_weight_max, optimizer.clip_gradient_max) == (-0.5, 0.5, None)


def test_it_survives_json():
    features = [Feature(name="tokens", table=VIDEO, max_sequence_length=7)]
    spec = EmbeddingConfigSpec(features, TableOptimizer(name="adam", learning_rate=0.2), 3)
    assert EmbeddingConfigSpec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([Feature(name="a", table=VIDEO), Feature(name="a", table=USER)], "sgd"), "'a' has two tables"),
        (({"a": VIDEO, "b": USER.model_copy(update={"name": "video"})}, "sgd"), "Two different tables"),
        (({"age": tf.TensorSpec([None])}, "sgd"), "Only categorical features"),
        ((["age"], "sgd"), "Only categorical features"),
        ((FEATURES, "ftrl"), "'adagrad', 'adam' or 'sgd'"),
        ((FEATURES, API.FTRL()), "'adagrad', 'adam' or 'sgd'"),
        ((FEATURES, "sgd", 0), "clipping_limit"),
    ],
)
def test_a_wrong_spec_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        EmbeddingConfigSpec(*arguments)


def test_inputs_are_split_between_the_lookup_and_the_network():
    spec = EmbeddingConfigSpec({"user": USER}, "sgd")
    assert spec.split({"user": 1, "age": 2}) == ({"user": 1}, {"age": 2})
    with pytest.raises(InputError, match="user"):
        spec.split({"age": 2})


def test_a_batch_must_divide_among_the_cores():
    assert per_core_batch_size(256, 8) == 32
    with pytest.raises(InputError, match="Use 248"):
        per_core_batch_size(250, 8)
