"""Training speed beside PyTorch's nn.Transformer, and beam search beside CTranslate2 with the same weights.

python -m benchmarks.transformer.speed --torch-python PYTHON [--model SAVED_MODEL]
"""

import argparse
import gzip
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import ctranslate2
import numpy as np
import pyarrow as pa
import tensorflow as tf

from benchmarks import real_data
from refit_models.transformer import TransformerConfig, Translator, train
from refit_models.transformer.batches import epoch
from refit_models.transformer.corpus import Corpus
from refit_models.transformer.ctranslate2_model import save_ctranslate2
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.step import TransformerStep
from refit_models.transformer.translator import translate_with

PRECISIONS = ("float32", "bfloat16")


def read_pairs(data: Path, split: str) -> pa.RecordBatch:
    sides = [gzip.decompress((data / f"multi30k/{split}.{side}.gz").read_bytes()).decode() for side in ("en", "de")]
    return pa.record_batch([pa.array(text.split("\n")[:-1]) for text in sides], ["source", "target"])


def compare_training(translator: Translator, pairs: pa.RecordBatch, options: argparse.Namespace, scratch: Path) -> None:
    steps, python, precisions = options.steps, options.torch_python, options.precisions
    config, vocabulary = translator.model.config, translator.vocabulary
    job = {
        "config": config.model_dump(mode="json"),
        "subwords": len(vocabulary),
        "pairs": list(zip(*(vocabulary.encode(side.to_pylist()) for side in pairs.columns), strict=True)),
        "steps": steps,
        "precisions": precisions,
    }
    script = Path(__file__).with_name("torch_peer.py")
    peer = json.loads(subprocess.check_output([python, "-W", "ignore", script], input=json.dumps(job), text=True))
    corpus = Corpus([pairs], vocabulary, config.max_length, scratch / "corpus")
    batches = list(itertools.islice(epoch(corpus, config.batch_tokens, seed=0), steps))
    print(f"Training, target tokens a second without padding; PyTorch {peer['version']}")
    for precision in precisions:
        model = Transformer(config.model_copy(update={"precision": precision}), len(vocabulary))
        train_step = TransformerStep(model, corpus.target_tokens)
        for batch in {batch.target.shape: batch for batch in batches}.values():
            train_step.step(batch, 0.02)
        start = time.perf_counter()
        for batch in batches:
            float(train_step.step(batch, 0.02)[0])
        ours = sum(np.count_nonzero(batch.target) for batch in batches) / (time.perf_counter() - start)
        theirs = peer["speeds"][precision]
        print(f"  {precision:9} Refit {ours:7,.0f}   PyTorch {theirs:7,.0f}   {ours / theirs:.2f}×")


def compare_decoding(translator: Translator, sentences: list[str], scratch: Path) -> None:
    translator.save(scratch / "saved_model")
    served = tf.saved_model.load(scratch / "saved_model")
    save_ctranslate2(translator, scratch / "peer")
    pieces, cores, found = translator.vocabulary.processor, os.cpu_count() or 1, {}

    def with_refit() -> None:
        found["Refit"] = [one.translation for one in translate_with(served.signatures["generate"], sentences)]

    def with_peer(peer: ctranslate2.Translator) -> None:
        tokens = pieces.encode(sentences, out_type=str)
        results = peer.translate_batch(tokens, max_batch_size=64, beam_size=4, length_penalty=0, disable_unk=True)
        found["peer"] = pieces.decode([result.hypotheses[0] for result in results])

    def peer_seconds(**threads: int) -> float:
        peer = ctranslate2.Translator(str(scratch / "peer"), compute_type="float32", **threads)
        return min(timeit.repeat(lambda: with_peer(peer), number=1, repeat=2))

    ours = len(sentences) / min(timeit.repeat(with_refit, number=1, repeat=3))
    theirs = len(sentences) / min(peer_seconds(intra_threads=cores), peer_seconds(inter_threads=cores, intra_threads=1))
    same = sum(one == other for one, other in zip(*found.values(), strict=True))
    print(f"Beam 4, sentences a second from string to string; CTranslate2 {ctranslate2.__version__}")
    print(f"  float32   Refit {ours:7,.0f}   CTranslate2 {theirs:7,.0f}   {ours / theirs:.2f}×")
    print(f"  the same translation for {same:,} of {len(sentences):,} sentences")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    real_data.add_option(parser)
    parser.add_argument("--torch-python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--model", type=Path, help="an English-German SavedModel; default: train for five minutes")
    parser.add_argument("--steps", type=int, default=20, help="training steps to time")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    arguments = parser.parse_args()
    pairs, validation = (read_pairs(arguments.data, split) for split in ("train", "val"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if not arguments.model:
            arguments.model = scratch / "trained"
            train(TransformerConfig(max_minutes=5), [pairs], [validation]).translator.save(arguments.model)
        # The two length penalties are different formulas, so both are off.
        translator = Translator.load(arguments.model, beam_size=4, length_penalty=0)
        compare_training(translator, pairs, arguments, scratch)
        compare_decoding(translator, validation["source"].to_pylist(), scratch)


if __name__ == "__main__":
    main()
