"""Incidents of a translator that is trained on two line-aligned files, and its final fit."""

from pathlib import Path

import pandas as pd
import pytest

from tests.nights.story import Story, rejected
from tests.transformer import toy

pytestmark = pytest.mark.slow
MODEL = {"kind": "transformer", **toy.SMALL, "steps": 300, "beam_size": 1}
ENGLISH, GERMAN = toy.sentences(1500, seed=0)


def corpus(sources, targets):
    return {"all.en": "\n".join(sources), "all.de": "\n".join(targets)}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    data = {"train": {"source": "all.en", "target": "all.de"}}
    files = corpus(ENGLISH[:1200], GERMAN[:1200])
    return Story.begin(tmp_path_factory.mktemp("translator"), files, data, MODEL, final_fit=True)


def test_the_final_model_is_another_model_that_translates_too(first_night):
    assert first_night.first["final_fit"]
    served = Path(first_night.first["saved_model"])
    final, judged = (next(folder.glob("variables/*.data*")) for folder in (served, served.with_name("judged_model")))
    assert final.read_bytes() != judged.read_bytes()
    sources, targets = toy.sentences(100, seed=5)
    assert first_night.served(pd.DataFrame({"source": sources, "target": targets}), "bleu") > 50


def test_swapped_files_are_rejected_though_tonight_s_eval_favours_them(first_night, tmp_path):
    record = rejected(first_night.copy(tmp_path).night(corpus(GERMAN, ENGLISH)), "lost most of the champion's lead")
    assert record["metrics"]["bleu"] > 50
