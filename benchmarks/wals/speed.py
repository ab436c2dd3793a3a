"""Times Refit's WALS beside implicit's ALS, on the same loss, until it is as low as implicit's.

    python -m benchmarks.wals.speed            # 5M entries; ranks 64 and 128; both solvers
    python -m benchmarks.wals.speed --scaling  # time and memory at 5M and at 50M entries

Both times are those of a whole `fit`, from a CSR matrix, with compiling done beforehand.
"""

import argparse
import itertools
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from benchmarks import serial
from refit_models.wals import WALS

THREADS = 2
CONFIDENCE = 10.0  # implicit's weight of a stored entry; every other cell has 1
REGULARIZATION = 10.0


def skewed_matrix(rows: int, columns: int, entries: int) -> scipy.sparse.csr_matrix:
    """Ones, with log-normal activity of rows and Zipf popularity of columns."""
    random = np.random.default_rng(0)
    activity, popularity = random.lognormal(0, 1, rows), random.permutation(1 / (np.arange(columns) + 10.0))
    draws = entries * 13 // 10  # some pairs repeat
    keys = np.repeat(np.arange(rows) * columns, random.multinomial(draws, activity / activity.sum()))
    keys += random.permutation(np.repeat(np.arange(columns), random.multinomial(draws, popularity / popularity.sum())))
    keys = np.unique(keys)
    keys = keys[np.linspace(0, len(keys) - 1, entries).astype(np.int64)]
    return scipy.sparse.csr_matrix((np.ones(entries, np.float32), np.divmod(keys, columns)), (rows, columns))


def loss(matrix: scipy.sparse.csr_matrix, rows: np.ndarray, columns: np.ndarray) -> float:
    """Computed here, so that neither library grades itself."""
    u, v, pairs = rows.astype(np.float64), columns.astype(np.float64), matrix.tocoo()
    result = np.sum((u.T @ u) * (v.T @ v)) + REGULARIZATION * (np.sum(u * u) + np.sum(v * v))
    for start in range(0, matrix.nnz, 4096):
        part = slice(start, start + 4096)
        scores = np.einsum("ij,ij->i", rows[pairs.row[part]], columns[pairs.col[part]]).astype(np.float64)
        result += np.sum(CONFIDENCE * (1 - scores) ** 2 - scores**2)
    return float(result)


def refit(rank: int, solver: str, sweeps: int) -> WALS:
    return WALS(
        rank=rank,
        solver=solver,
        max_sweeps=sweeps,
        unobserved_weight=1.0,
        row_weights=CONFIDENCE - 1,
        regularization=REGULARIZATION,
        threads=THREADS,
    )


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compare(matrix: scipy.sparse.csr_matrix, rank: int, solver: str, iterations: int) -> None:
    peer = AlternatingLeastSquares(
        rank, REGULARIZATION, use_cg=solver == "cg", iterations=iterations, num_threads=THREADS, random_state=0
    )
    peer_seconds = seconds(partial(peer.fit, matrix * CONFIDENCE, show_progress=False))
    peer_loss = loss(matrix, peer.user_factors, peer.item_factors)

    trial = refit(rank, solver, 20 * iterations).start(matrix)
    sweeps = next(sweep.completed_sweeps for sweep in trial.sweeps() if sweep.loss <= peer_loss)
    model = refit(rank, solver, sweeps)
    own_seconds, serial_share = serial.timed(partial(model.fit, matrix), THREADS)
    own_loss = loss(matrix, model.row_factors_, model.column_factors_)
    speed_up = peer_seconds / own_seconds
    print(
        f"| {rank} | {solver} | {peer_seconds:.2f} s, {2 * iterations} sweeps | {own_seconds:.2f} s, {sweeps} sweeps "
        f"| {own_loss / peer_loss:.4f} | {speed_up:.1f}× | {speed_up * sweeps / (2 * iterations):.1f}× "
        f"| {serial_share:.1%} |",
        flush=True,
    )


def scale(factor: int) -> None:
    matrix = skewed_matrix(100_000 * factor, 20_000 * factor, 5_000_000 * factor)
    for solver in ("cg", "exact"):
        tracemalloc.start()
        elapsed = seconds(partial(refit(64, solver, 4).fit, matrix))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {matrix.nnz:,} | {solver} | {elapsed:.2f} s | {peak / 1e6:,.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--solvers", nargs="+", choices=["cg", "exact"], default=["cg", "exact"])
    parser.add_argument("--iterations", type=int, default=3, help="implicit's; each is two sweeps")
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")  # as implicit asks: it runs its own threads
    for rank, solver in itertools.product({64, *arguments.ranks}, ("cg", "exact")):
        refit(rank, solver, 2).fit(scipy.sparse.eye(8))
    if arguments.scaling:
        print("| Entries | Solver | Four sweeps at rank 64 | Peak allocation |\n| --- | --- | --- | --- |")
        scale(1)
        scale(10)
        return
    matrix = skewed_matrix(100_000, 20_000, 5_000_000)
    print(
        "| Rank | Solver | implicit | Refit | Loss, Refit / implicit | Speed-up | For each sweep | Serial |\n"
        + "| --- " * 8
        + "|"
    )
    for rank in arguments.ranks:
        for solver in arguments.solvers:
            compare(matrix, rank, solver, arguments.iterations)


if __name__ == "__main__":
    main()
