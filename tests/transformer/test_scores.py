import csv

import numpy as np
import pytest
import sacrebleu

from refit_models.core.errors import InputError
from refit_models.transformer import Scorer, TransformerConfig
from refit_models.transformer.scores import tokenizer_for

TRANSLATIONS = ["Der Hund läuft über die grüne Wiese.", "", "ein Mann fährt mit dem Rad – schnell!"]
REFERENCES = [
    ["Der Hund rennt über die grüne Wiese.", "Es schneit ☃.", "Ein Mann fährt mit dem Rad."],
    ["Ein Hund läuft über die Wiese.", "", "Ein Herr fährt mit dem Rad – schnell!"],
    ["Der Köter läuft über das Gras.", "Schnee fällt.", "Jemand radelt."],
]


@pytest.mark.parametrize("tokenizer", ["13a", "intl"])
def test_several_references_give_sacrebleus_scores_and_signatures(tokenizer):
    scorer = Scorer(tokenizer)
    scores = scorer.scores(scorer.statistics(TRANSLATIONS, REFERENCES).sum(axis=0))
    peers = {
        "bleu": sacrebleu.BLEU(tokenize=tokenizer),
        "bleu_uncased": sacrebleu.BLEU(tokenize=tokenizer, lowercase=True),
        "chrf": sacrebleu.CHRF(),
    }
    assert scores == {name: peer.corpus_score(TRANSLATIONS, REFERENCES).score for name, peer in peers.items()}
    assert scorer.signatures(3) == {name: str(peer.get_signature()) for name, peer in peers.items()}
    assert 0 < scores["bleu"] < scores["bleu_uncased"]


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("我在Google工作了三年。", "zh"),
        ("私は東京に住んでいます。", "char"),
        ("ฉันชอบกินข้าว", "char"),
        ("나는 서울에 산다.", "13a"),
        ("Ich wohne seit Jahren in 東京.", "13a"),
        ("", "13a"),
    ],
)
def test_the_tokenizer_suits_the_script_unless_it_is_set(reference, tokenizer):
    assert tokenizer_for(TransformerConfig(), [reference]) == tokenizer
    assert tokenizer_for(TransformerConfig(bleu_tokenizer="13a"), [reference]) == "13a"


def test_empty_output_scores_zero():
    scorer = Scorer()
    assert set(scorer.scores(scorer.statistics(["", "", ""], REFERENCES).sum(axis=0)).values()) == {0}


@pytest.mark.parametrize("references", [[], ["abc"], [REFERENCES[0][:2]]])
def test_references_of_another_shape_are_refused(references):
    with pytest.raises(InputError, match="one entry for each reference set"):
        Scorer().statistics(TRANSLATIONS, references)


@pytest.mark.parametrize("system", ["OpenNMT", "JDExploreAcademy"])
def test_statistics_of_pieces_add_up_to_the_published_wmt22_scores(shared_data, system):
    folder, scorer, rng = shared_data / "wmt22-en-de", Scorer(), np.random.default_rng(0)
    with open(folder / "automatic-scores.tsv") as file:
        table = [
            row for row in csv.DictReader(file, delimiter="\t") if (row["pair"], row["system"]) == ("en-de", system)
        ]
    published = {row["metric"]: float(row["score"]) for row in table}
    output, a, b = (
        (folder / f"generaltest2022.en-de.{name}.de").read_bytes().decode().split("\n")[:-1]
        for name in (f"hyp.{system}", "ref.A", "ref.B")
    )
    for name, references in {"A": [a], "B": [b], "all": [a, b]}.items():
        pieces = np.split(rng.permutation(len(output)), np.sort(rng.integers(0, len(output), 9)))
        totals = sum(
            scorer.statistics([output[i] for i in piece], [[each[i] for i in piece] for each in references]).sum(axis=0)
            for piece in pieces
        )
        for metric in "bleu", "chrf":
            assert scorer.scores(totals)[metric] == pytest.approx(published[f"{metric}-{name}"], abs=5e-5)
