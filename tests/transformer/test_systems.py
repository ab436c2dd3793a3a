"""`refit evaluate --system`, which needs no trained version."""

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from tests.cli import refit, write_job


def evaluate(folder, texts, *systems, code=0, as_json=True):
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    job = write_job(folder, data={"train": {"source": "en", "target": "ref"}}, model={"kind": "transformer"})
    flags = [flag for name in systems for flag in ("--system", folder / name)] + ["--json"] * as_json
    return refit("evaluate", job, "--input", folder / "en", "--reference", folder / "ref", *flags, code=code)


def test_two_systems_get_sacrebleus_scores_and_the_verdict_of_its_paired_test(shared_data, tmp_path):
    files = {"en": "src.en", "ref": "ref.A.de", "a": "hyp.OpenNMT.de", "b": "hyp.JDExploreAcademy.de"}
    texts = {
        name: (shared_data / f"wmt22-en-de/generaltest2022.en-de.{file}").read_bytes().decode().split("\n")[:150]
        for name, file in files.items()
    }
    texts["a again"] = texts["a"]
    a, b, again = evaluate(tmp_path, texts, "a", "b", "a again").json
    systems = [(name, texts[name]) for name in "ab"]
    _, peer = PairedTest(systems, {"bleu": sacrebleu.BLEU()}, [texts["ref"]], "bs")()
    assert [each["metrics"]["bleu"] for each in (a, b)] == pytest.approx([each.score for each in peer["BLEU"]])
    difference = b["differences"]["bleu"]
    assert difference["low"] < difference["value"] == pytest.approx(b["metrics"]["bleu"] - a["metrics"]["bleu"])
    assert (difference["p_value"] < 0.05) == (peer["BLEU"][1].p_value < 0.05) == (difference["low"] > 0)
    assert again["differences"]["bleu"] == {"value": 0, "low": 0, "high": 0, "p_value": 1}
    assert (a["version"], a["system"], "differences" in a) == (None, str(tmp_path / "a"), False)


def test_chinese_is_scored_by_its_own_tokenizer_and_lost_numbers_are_counted(tmp_path):
    texts = {"en": [f"We go to room {n}" for n in range(100)], "ref": [f"我们今天去{n}号房间" for n in range(100)]}
    texts["[mine]"] = texts["ref"][:90] + ["不知道"] * 10
    (found,) = evaluate(tmp_path, texts, "[mine]").json
    assert found["metrics"]["bleu"] > 85
    assert found["metrics"]["preserved"] == pytest.approx(0.9)
    assert "tok:zh" in found["signatures"]["bleu"]
    assert "paired bootstrap" in " ".join(evaluate(tmp_path, {}, "ref", "[mine]", as_json=False).stdout.split())
    short = evaluate(tmp_path, {"short": texts["ref"][:99]}, "short", code=2)
    assert "has 99 lines" in " ".join(short.stderr.split())
