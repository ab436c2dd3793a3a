import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import sacrebleu
import tensorflow as tf
from tfx import v1 as tfx

from refit_components import Evaluator
from refit_components.gate.evidence import Evaluation
from refit_pipelines.job.beam import IN_PROCESS
from tests.cli import refit, write_job
from tests.transformer import toy

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]

MODELS = Path(__file__).with_name("pretrained")
MODEL = {"kind": "transformer", **toy.SMALL, "steps": 300}


def write_lines(path, lines, end="\n"):
    path.write_bytes("".join(line + end for line in lines).encode())
    return path.name


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A run on untidy line-aligned files, then a warm-started one on a table."""
    folder = tmp_path_factory.mktemp("translation")
    sources, targets = toy.sentences(1200, seed=0)
    untidy = ["one\rtwo", "one\ttwo", "one\u2028two", "one\x85two", "", "two"]
    train = {
        "source": write_lines(folder / "train.en", untidy + sources, end="\r\n"),
        "target": write_lines(folder / "train.de", ["Eins zwei"] * 5 + [""] + targets),
    }
    unseen = [pair for pair in zip(*toy.sentences(600, seed=1), strict=True) if pair[0] not in sources]
    asked, first = map(list, zip(*unseen[:120], strict=True))
    asked += ["", "six\u2028five\rfour", "one two " * 40]
    first += ["", "sechs Fünf vier", "Eins zwei"]
    first = [line.replace("vier", "☃") for line in first]  # a character that the vocabulary lacks
    second = [line.lower().replace("☃", "vier") for line in first]
    references = [write_lines(folder / f"test.{n}.de", lines) for n, lines in enumerate([first, second])]
    held_out = {"source": write_lines(folder / "test.en", asked), "target": references}
    job = write_job(folder, data={"train": train, "eval": held_out}, model=MODEL)
    cold = refit("run", job, "--json").json
    predicted = refit("predict", job, "--input", folder / "test.en")

    write_lines(folder / "pairs.tsv", ["de\ten", *map("\t".join, zip(targets, sources, strict=True))])
    model = MODEL | {"source": "en", "target": "de", "steps": 3, "warm_start": True, "beam_size": 1}
    write_job(folder, data={"train": "pairs.tsv", "eval": held_out}, model=model)
    warm = refit("run", job, "--json").json
    return SimpleNamespace(
        folder=folder, job=job, cold=cold, warm=warm, predicted=predicted, asked=asked, references=[first, second]
    )


def test_untidy_lines_stay_aligned_and_blank_pairs_are_left_out(story):
    assert story.cold["status"] == "promoted"
    assert story.cold["rows"]["train"] + story.cold["rows"]["validation"] == 1206
    assert story.cold["metrics"]["bleu_uncased"] > 60
    assert any("pair(s) with a blank side" in warning for warning in story.cold["warnings"])


def test_predict_gives_one_line_for_each_and_translates_a_long_one_in_pieces(story):
    *_, blank, untidy, long, nothing = lines = story.predicted.stdout.split("\n")
    assert len(lines) == len(story.asked) + 1
    assert (blank, untidy, nothing) == ("", "sechs\u2028Fünf vier", "")
    assert len(long.split()) > 40


def test_the_sacrebleu_command_prints_the_evaluators_scores_for_raw_references(story):
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        "test.0.de",
        "test.1.de",
        "-m",
        "bleu",
        "chrf",
        "-b",
        "-w",
        "6",
        "-f",
        "text",
    ]
    printed = subprocess.check_output(command, input=story.predicted.stdout.encode(), cwd=story.folder)
    metrics = story.cold["metrics"]
    assert list(map(float, printed.split())) == pytest.approx([metrics["bleu"], metrics["chrf"]], abs=1e-6)
    uncased = sacrebleu.BLEU(lowercase=True)
    assert (
        uncased.corpus_score(story.predicted.stdout.split("\n")[:-1], story.references).score == metrics["bleu_uncased"]
    )
    assert story.cold["facts"]["bleu_uncased_signature"] == str(uncased.get_signature())


def test_a_warm_start_from_a_table_keeps_the_champions_skill(story):
    assert (story.warm["parent"], story.warm["chosen"]["steps"]) == (1, 3)
    assert story.warm["metrics"]["bleu"] > story.cold["metrics"]["bleu"] - 10


def test_both_models_translations_are_kept_and_the_report_gets_the_most_changed(story):
    version = Path(story.warm["saved_model"]).parent
    kept = pq.read_table(next(version.rglob("outputs")))
    assert kept["candidate.source"].to_pylist() == story.asked
    assert kept["champion.translation"].to_pylist()[:120] == story.predicted.stdout.split("\n")[:120]
    (figure,) = Evaluation.read(next(version.rglob("evaluation.json")).parent).figures
    changes = kept["candidate.chrf"].to_numpy() - kept["champion.chrf"].to_numpy()
    assert abs(figure.columns["chrF change"][0]) == round(abs(changes).max(), 1)


def test_predict_takes_a_table_and_other_search_settings(story):
    rows = ["id,en", "007,five", "8,", "9,one {name} three", "10,one 47"]
    table = story.folder / write_lines(story.folder / "new.csv", rows)
    answered = refit("predict", story.job, "--input", table, "--keep", "id", "--set", "model.beam_size=2")
    found = [(row["id"], row["translation"], row["lost"]) for row in answered.rows]
    assert found[:3] == [("007", "Fünf", ""), ("8", "", ""), ("9", "Eins {name} drei", "")] and found[3][2] == "47"
    assert "row 4: the translation lacks '47'" in " ".join(answered.stderr.split())


def test_another_systems_output_is_tested_against_the_champion(story):
    files = [story.folder / name for name in ("test.en", "test.1.de")]
    champion, perfect = refit(
        "evaluate", story.job, "--input", files[0], "--reference", files[1], "--system", files[1], "--json"
    ).json
    assert champion["version"]
    assert perfect["differences"]["bleu"]["value"] == pytest.approx(100 - champion["metrics"]["bleu"])
    assert perfect["differences"]["bleu"]["p_value"] < 0.01


def test_a_fine_tune_that_harms_the_pretrained_model_is_rejected(tmp_path):
    """The model knows the four sentences of `eval`, and is taught nonsense from a translation memory."""
    known = json.loads((shutil.copytree(MODELS / "t5", tmp_path / "t5") / "expected.json").read_bytes())
    held_out = {
        side: write_lines(tmp_path / side, [each[side] for each in known["sentences"]]) for side in ("source", "target")
    }
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>sechs</seg></tuv></tu>'
    units = map(unit.format, toy.sentences(200, seed=0)[0])
    write_lines(tmp_path / "memory.tmx", ['<tmx><header srclang="en"/><body>', *units, "</body></tmx>"])
    model = {"kind": "transformer", "pretrained": "t5", "prefix": known["prefix"], "beam_size": 1, "extra_length": 4}
    model |= {"steps": 20, "learning_rate": 0.1, "batch_tokens": 128, "precision": "float32"}
    record = refit(
        "run", write_job(tmp_path, data={"train": "memory.tmx", "eval": held_out}, model=model), "--json"
    ).json
    assert record["status"] == "rejected"
    assert float(re.search(r"against ([\d.]+) for the untouched t5: no better", record["reasons"][0])[1]) > 50


def test_files_of_different_lengths_are_refused_with_both_counts(tmp_path):
    sides = {
        "source": write_lines(tmp_path / "a.en", ["one"] * 7),
        "target": write_lines(tmp_path / "a.de", ["Eins"] * 5),
    }
    message = " ".join(refit("run", write_job(tmp_path, data={"train": sides}, model=MODEL), code=2).stderr.split())
    assert "has 7 lines" in message
    assert "has 5 lines" in message


def test_a_stock_pipeline_judges_foreign_models_and_rejects_empty_output(tmp_path):
    def imported(name, translate):
        signature = tf.function(lambda source: {"translation": translate(source)})
        concrete = signature.get_concrete_function(tf.TensorSpec([None], tf.string, "source"))
        tf.saved_model.save(tf.Module(), str(tmp_path / name / "Format-Serving"), {"translate": concrete})
        return tfx.dsl.Importer(str(tmp_path / name), tfx.types.standard_artifacts.Model).with_id(name)

    (tmp_path / "data").mkdir()
    write_lines(tmp_path / "data" / "pairs.csv", ["en,de", *(f"a b c d {n},我们今天去{n}" for n in range(150))])
    examples = tfx.components.CsvExampleGen(input_base=str(tmp_path / "data"))
    silent, perfect = (
        imported("silent", tf.zeros_like),
        imported("perfect", lambda source: tf.strings.regex_replace(source, "a b c d ", "我们今天去")),
    )
    config = {"kind": "transformer", "source": "en", "target": "de"}
    evaluator = Evaluator(
        examples.outputs["examples"], silent.outputs["result"], perfect.outputs["result"], config=config
    )
    tfx.orchestration.LocalDagRunner().run(
        tfx.dsl.Pipeline(
            "stock",
            str(tmp_path / "root"),
            components=[examples, silent, perfect, evaluator],
            metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(
                str(tmp_path / "db")
            ),
            beam_pipeline_args=list(IN_PROCESS),
        )
    )
    evaluation = Evaluation.read(next(tmp_path.rglob("evaluation.json")).parent)
    assert "tok:zh" in evaluation.facts["bleu_signature"]
    estimates = evaluation.measurements.estimates
    assert (estimates["candidate"]["bleu"].value, estimates["champion"]["bleu"].value) == (0, pytest.approx(100))
    assert list(tmp_path.rglob("NOT_BLESSED"))
