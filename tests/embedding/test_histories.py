"""A click model whose history and candidate share a table."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from refit_models.embedding import EmbeddingModel
from tests.embedding.frames import Slotter

ITEMS, TASTES = 600, 30
TABLES = {"item": {"columns": ["history", "candidate"]}}


def clicks(rows, seed):
    """A history has three items of one taste and then three of another. Only the later taste is clicked."""
    random = np.random.default_rng(seed)
    tastes, clicked = random.integers(TASTES, size=(rows, 3)), random.integers(2, size=rows)
    shown = np.where(clicked, tastes[:, 1], np.where(random.random(rows) < 0.3, tastes[:, 0], tastes[:, 2]))
    items = np.column_stack([tastes[:, [0, 0, 0, 1, 1, 1]], shown]) + TASTES * random.integers(20, size=(rows, 7))
    ids = items.astype(str).tolist()
    return pd.DataFrame({"history": [one[:6] for one in ids], "candidate": [one[6] for one in ids], "clicked": clicked})


TRAIN, VALIDATION, HELD = clicks(3000, 0), clicks(500, 1), clicks(1000, 2)
SLOTTER = Slotter(TRAIN, "clicked", 2)


@pytest.fixture(scope="module")
def model():
    return SLOTTER.train(TRAIN, VALIDATION, {"tables": TABLES, "epochs": 4}).model


def chances(model, frame):
    return SLOTTER.predict(model, frame)["probabilities"][:, 1]


def test_it_is_well_ahead_of_the_cosine_of_svd_factors(model):
    def marks(frame):
        return np.eye(ITEMS)[np.array(list(frame.history), int)].sum(axis=1)

    factors = normalize(np.linalg.svd(marks(TRAIN), full_matrices=False)[2][:TASTES].T)
    cosines = (normalize(marks(HELD) @ factors) * factors[HELD.candidate.astype(int)]).sum(axis=1)
    assert roc_auc_score(HELD.clicked, chances(model, HELD)) > roc_auc_score(HELD.clicked, cosines) + 0.03


def test_the_order_counts_and_any_length_is_answered(model, tmp_path):
    liked = HELD[HELD.clicked == 1]
    assert chances(model, liked).mean() > chances(model, liked.assign(history=liked.history.str[::-1])).mean() + 0.2
    odd = HELD[:3].assign(history=[[], ["unseen"], HELD.history[0] * 10])
    model.save(tmp_path)
    assert np.isfinite(chances(model, odd)).all()
    np.testing.assert_allclose(chances(EmbeddingModel.load(tmp_path), odd[::-1]), chances(model, odd)[::-1], atol=1e-6)


def test_a_sampler_draws_the_attention_too_and_a_warm_start_keeps_it(model):
    settings = {
        "tables": TABLES,
        "epochs": 1,
        "optimizer": "sgld",
        "sampling": {"samples": 3, "thinning": 2, "burnin": 2},
    }
    result = SLOTTER.train(TRAIN, VALIDATION, settings, parent=model)
    assert result.cold_reason is None and result.model.samples["recency_0"].shape == (3, 20)
    assert roc_auc_score(HELD.clicked, chances(result.model, HELD)) > 0.9
