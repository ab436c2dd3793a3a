import pytest

from tests.cli import refit

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


def test_the_demo_promotes_rejects_and_answers(tmp_path):
    told = refit("demo", "--folder", tmp_path).stdout
    verdicts = [record["status"] for record in refit("history", tmp_path / "biopsies.yaml", "--json").json]
    assert verdicts == ["promoted", "promoted", "rejected"]
    for expected in ("patient,prediction,p_benign", "shop version 1 promoted", "visitor,1,", "Der Bus aus Wien"):
        assert expected in told
    assert '{"version": 2, "answers": [{"prediction": ' in told.partition("$ refit serve biopsies.yaml")[2]
    assert "is not empty" in refit("demo", "--folder", tmp_path, code=2).stderr
