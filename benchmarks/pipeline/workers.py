"""Trains each kind in one process and in two, and compares results, memory and traffic with docs/reference/rules.md.

    unshare --net sh -c 'ip link set lo up && python -m benchmarks.pipeline.workers [KIND...]'

Traffic is what loopback carries, so the network should be the benchmark's own. Each worker makes only its own rows.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse

from refit_components.runtime.launcher import free_addresses
from refit_models import embedding, gbdt, transformer
from refit_models.core.mirrored_group import this_group
from refit_models.slots import LabelledRows, SlotLayout, SlotRows
from refit_models.wals import WALS

_PARTS = 80


class Table:
    """Batches of this worker's share, made anew for each pass."""

    def __init__(self, group, rows: int, features: int) -> None:
        self._parts, self._shape = range(_PARTS)[group.shard(_PARTS)], (rows // _PARTS, features)
        self.layout = SlotLayout(dense=tuple(map(str, range(features))))

    def __iter__(self):
        for part in self._parts:
            x = np.random.default_rng(part).random(self._shape, np.float32)
            labels = np.sin(6 * x[:, :8]).sum(1) + x[:, 0] * x[:, 1] > x[:, -1]
            yield LabelledRows(SlotRows(self.layout, x), labels.astype(np.int32))


def trees(group, scale: float):
    """8M rows of 28 numbers, 30 rounds of depth 6."""
    config, curve = gbdt.TreeConfig(trees=30, max_depth=6, early_stopping=False), []
    rows = Table(group, int(8e6 * scale), 28)
    model = gbdt.fit(config, rows, classes=2, group=group, on_round=lambda _, loss, __: curve.append(loss))
    return np.concatenate([array.ravel() for array in vars(model.forest).values()]), curve


def factors(group, scale: float):
    """400,000 users, 40,000 items and 40M entries, 4 sweeps at rank 32."""
    users, items, each = int(400_000 * scale), 40_000, 100
    own = np.arange(users, dtype=np.int32)[group.shard(users)]
    columns = (own[:, None] * np.arange(1, each + 1, dtype=np.int32) // 7 % 400) + 400 * np.arange(each, dtype=np.int32)
    offsets = each * np.clip(np.arange(users + 1) - own[0], 0, len(own))
    matrix = scipy.sparse.csr_matrix((np.ones(columns.size, np.float32), columns.ravel(), offsets), (users, items))
    model = WALS(rank=32, max_sweeps=4).fit(matrix, group=group)
    return model.column_factors_, [sweep.loss for sweep in model.history_]


def network(group, scale: float):
    """200,000 rows of 8 numbers, 2 epochs in batches of 1,024."""
    rows, config = Table(group, int(200_000 * scale), 8), embedding.EmbeddingConfig(epochs=2, batch_size=1024)
    result = embedding.train(config, rows.layout, rows, Table(group, 8000, 8), classes=2, vocabularies={}, group=group)
    return np.concatenate([array.ravel() for array in result.model.weights.values()]), result.curve


def translator(group, scale: float):
    """4,000 pairs, 40 steps of `tiny` with one layer on each side."""
    lines = [" ".join(map(str, line)) for line in np.random.default_rng(0).integers(99, size=(4000, 8))]
    pairs, held = (pa.table([part[group.shard(len(part))]] * 2, ["a", "b"]).to_batches() for part in (lines, lines[:8]))
    config = transformer.TransformerConfig(
        steps=40, evaluate_every_steps=20, encoder_layers=1, decoder_layers=1, precision="float32", beam_size=1
    )
    result = transformer.train(config, pairs, held, group=group)
    weights = np.concatenate([array.ravel() for array in result.translator.model.arrays().values()])
    return weights, [point["log_perplexity"] for point in result.evaluations]


KINDS = {"gbdt": trees, "wals": factors, "embedding": network, "transformer": translator}


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _traffic() -> float:
    return int(re.search(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[1]) / 1e6


def work(folder: Path, kinds: list[str]) -> None:
    group = this_group()
    for kind in kinds:
        if kind in ("gbdt", "wals"):
            KINDS[kind](group, 0.002)  # loads the kernels
        Path("/proc/self/clear_refs").write_text("5")
        memory, traffic, start = _megabytes("VmRSS"), _traffic(), time.perf_counter()
        values, curve = KINDS[kind](group, 1)
        costs = [time.perf_counter() - start, _megabytes("VmHWM") - memory, (_traffic() - traffic) / group.size]
        np.savez(folder / f"{kind}-{group.rank}-of-{group.size}", values=values, curve=curve, costs=costs)
    group.all_reduce(np.zeros(1))
    os._exit(0)


def main(kinds: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for size in (1, 2):
            cluster = {"worker": free_addresses(size)}
            tasks = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(size))
            command = [sys.executable, "-m", __spec__.name, folder, *kinds]
            workers = [subprocess.Popen(command, env=os.environ | {"TF_CONFIG": task}) for task in tasks]
            if any([worker.wait() for worker in workers]):  # noqa: C419
                sys.exit("A worker failed.")
        for kind in kinds:
            alone, *two = (np.load(f"{folder}/{kind}-{name}.npz") for name in ("0-of-1", "0-of-2", "1-of-2"))
            print(f"{kind}: {KINDS[kind].__doc__} The model has {alone['values'].size:,} values.")
            for title, found in zip(("alone", "worker 0", "worker 1"), (alone, *two), strict=True):
                gaps = (
                    np.nanmax(abs(found["values"] - alone["values"])),
                    np.nanmax(abs(found["curve"] / alone["curve"] - 1)),
                )
                print("  {}: {:.1f} s, {:.0f} MB added, {:.1f} MB sent;".format(title, *found["costs"]), end=" ")
                print("model off by {:.1g}, loss curve by a share of {:.1g}".format(*gaps))


if __name__ == "__main__":
    work(Path(sys.argv[1]), sys.argv[2:]) if "TF_CONFIG" in os.environ else main(sys.argv[1:] or list(KINDS))
