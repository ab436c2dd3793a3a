import itertools

import numpy as np
import pytest
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from refit_models.core.errors import InputError
from refit_models.training.arrays import save_sharded
from refit_models.wals import WALS, sweep

solvers = pytest.mark.parametrize("solver", ["cg", "exact"])
RANDOM = np.random.default_rng(0)
ROWS, COLUMNS = 130, 70  # a column has more entries than the exact solver gathers at a time
MATRIX = scipy.sparse.random(ROWS, COLUMNS, 0.45, "csr", random_state=0, data_rvs=lambda n: RANDOM.normal(1, 1, n))
MATRIX.data[::17] = 0
R, C, E = RANDOM.uniform(0.5, 2, ROWS), RANDOM.uniform(0.5, 2, COLUMNS), RANDOM.uniform(0, 2, MATRIX.nnz)


def dense(values):
    return scipy.sparse.csr_matrix((values, MATRIX.indices, MATRIX.indptr), MATRIX.shape).toarray()


A, STORED = MATRIX.toarray(), dense(np.ones(MATRIX.nnz))
CASES = {  # settings, entry weights, targets, weights
    "classic": ({}, None, A, 0.1 + STORED),
    "weighted": ({"row_weights": R, "column_weights": C}, E, A, 0.1 + np.outer(R, C) * dense(E)),
    "unweighted": ({"row_weights": None, "column_weights": None}, None, A, np.full(A.shape, 0.1)),
    "confidence": ({"values": "confidence", "row_weights": 2.0}, None, 1.0 * (A > 0), 0.1 + 2 * abs(A)),
    "frequency": ({"frequency_exponent": 1.5}, None, A, 0.1 + STORED),
}


def dense_solve(targets, weights, fixed, ridges):
    fixed, eye = fixed.astype(np.float64), np.eye(fixed.shape[1])
    return np.array(
        [
            np.linalg.solve((fixed.T * w) @ fixed + ridge * eye, (w * a) @ fixed)
            for a, w, ridge in zip(targets, weights, np.broadcast_to(ridges, len(targets)), strict=True)
        ]
    )


def ridges(settings, stored):
    frequencies = stored.sum(axis=1) + 0.1 * stored.shape[1]
    return (frequencies / frequencies.mean()) ** settings.get("frequency_exponent", 0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("solver", "rank"), [("exact", 1), ("exact", 16), ("exact", 43), ("cg", 5), ("cg", 43)])
def test_sweeps_match_a_dense_solve_of_the_stated_loss(case, solver, rank):
    options, entry_weights, targets, weights = CASES[case]
    model = WALS(rank=rank, solver=solver, cg_steps=200, **options).start(MATRIX, entry_weights=entry_weights)
    sweeps, row_ridges, column_ridges = model.sweeps(), ridges(options, STORED), ridges(options, STORED.T)
    for _ in range(2):
        next(sweeps)
        assert_allclose(model.row_factors_, dense_solve(targets, weights, model.column_factors_, row_ridges), atol=3e-4)
        result = next(sweeps)
        u, v = model.row_factors_, model.column_factors_
        assert_allclose(v, dense_solve(targets.T, weights.T, u, column_ridges), atol=3e-4)
    error = np.sum(weights * (targets - u @ v.T) ** 2)
    assert result.loss == pytest.approx(error + row_ridges @ (u**2).sum(1) + column_ridges @ (v**2).sum(1), rel=1e-5)
    assert result.root_weighted_squared_error == pytest.approx(np.sqrt(error / weights.sum()), rel=1e-5)


@solvers
@pytest.mark.parametrize("case", CASES)
def test_the_loss_never_rises(solver, case):
    options, entry_weights, *_ = CASES[case]
    model = WALS(rank=8, solver=solver, max_sweeps=30, **options).fit(MATRIX, entry_weights=entry_weights)
    losses = np.array([result.loss for result in model.history_])
    assert model.completed_sweeps_ == 30
    assert np.all(np.diff(losses) <= 1e-6 * losses[1:])
    assert losses[-1] < 0.9 * losses[0]


@solvers
def test_it_agrees_with_implicit_from_the_same_start(solver):
    counts = scipy.sparse.csr_matrix(np.ceil(abs(A)), dtype=np.float32)
    start = [np.random.default_rng(1).normal(0, 0.1, (size, 8)).astype(np.float32) for size in A.shape]
    model = WALS(rank=8, solver=solver, max_sweeps=4, unobserved_weight=1, values="confidence")
    model.fit(counts, row_factors=start[0], column_factors=start[1])
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(8, regularization=1, iterations=2, use_cg=solver == "cg", num_threads=1)
        peer.user_factors, peer.item_factors = start
        peer.fit(counts + counts.sign(), show_progress=False)  # its value is the whole weight, w₀ included
    assert_allclose(model.row_factors_, peer.user_factors, atol=1e-3)
    assert_allclose(model.column_factors_, peer.item_factors, atol=1e-3)


@solvers
@pytest.mark.parametrize(
    "options", [{"batch_size": 7}, {"shards": 4}, {"shards": 200, "batch_size": 3}, {"threads": 3}]
)
def test_batches_shards_and_threads_change_no_bit(solver, options, monkeypatch):
    monkeypatch.setattr(sweep, "_TASK_WORK", 1000)
    monkeypatch.setattr(sweep, "_GRAMIAN_BLOCK", 32)
    plain, split = (WALS(rank=8, solver=solver, max_sweeps=4, **o).fit(MATRIX) for o in ({"threads": 1}, options))
    assert_array_equal(split.row_factors_, plain.row_factors_)
    assert_array_equal(split.column_factors_, plain.column_factors_)
    assert split.history_ == plain.history_


def test_a_sweep_takes_overlapping_batches_in_any_order_and_ends_with_its_last_index():
    model = WALS(rank=8).start(MATRIX)
    for sweeps, count in enumerate(A.shape):
        order = np.random.default_rng(0).permutation(count)
        model.update(order[:40])
        model.update(order[20:-1])
        assert model.completed_sweeps_ == sweeps
        model.update(order[-1:])
    assert model.completed_sweeps_ == 2
    assert_array_equal(model.column_factors_, WALS(rank=8, max_sweeps=2).fit(MATRIX).column_factors_)
    with pytest.raises(InputError, match="row indices"):
        model.update([ROWS])


@pytest.mark.parametrize(("max_steps", "max_sweeps", "steps", "sweeps"), [(4, 9, 4, 1), (5, 9, 5, 2), (99, 3, 8, 3)])
def test_training_stops_at_the_first_limit(max_steps, max_sweeps, steps, sweeps):
    model = WALS(rank=4, batch_size=50, max_steps=max_steps, max_sweeps=max_sweeps).fit(MATRIX)
    assert (model.completed_steps_, model.completed_sweeps_) == (steps, sweeps)


@pytest.mark.parametrize("stop", [5, 7])
def test_a_checkpoint_resumes_exactly_even_mid_sweep_and_with_other_shards(stop, tmp_path):
    options = {"rank": 8, "batch_size": 50, "max_sweeps": 6}
    WALS(**options, max_steps=1).fit(MATRIX).save(tmp_path)
    WALS(**options, max_steps=stop, shards=3).fit(MATRIX).save(tmp_path)
    resumed, whole = WALS(**options).start(MATRIX).restore(tmp_path), WALS(**options).fit(MATRIX)
    assert resumed.completed_steps_ == stop
    assert list(resumed.sweeps())[-1] == whole.history_[-1]
    assert resumed.history_ == whole.history_
    assert_array_equal(resumed.row_factors_, whole.row_factors_)
    with pytest.raises(InputError, match="shapes"):
        WALS(rank=4).start(MATRIX).restore(tmp_path)


def test_the_last_finished_checkpoint_of_format_1_is_restored_and_a_damaged_one_named(tmp_path):
    for steps in (2, 10):
        metadata, arrays = WALS(rank=8, batch_size=50, max_steps=steps).fit(MATRIX).get_state()
        save_sharded(tmp_path / f"checkpoint-{steps}", arrays, metadata, shards=3)
    (unfinished := tmp_path / "checkpoint-11").mkdir()
    (unfinished / "state.json").write_text('{"format": 1, "arr')
    restored = WALS(rank=8).start(MATRIX).restore(tmp_path)
    assert restored.completed_steps_ == 10
    assert_array_equal(restored.row_factors_, arrays["rows"])

    (tmp_path / "checkpoint-10/rows-1.npy").write_bytes(b"")
    with pytest.raises(InputError, match="checkpoint-10 is missing or damaged"):
        restored.restore(tmp_path)


def test_a_solver_of_format_1_takes_its_settings_and_weights_from_the_object_that_restores_it(tmp_path):
    options = {"regularization": 3, "row_weights": R, "column_weights": C}
    saved = WALS(rank=8, max_sweeps=2, **options).fit(MATRIX)
    metadata, arrays = saved.get_state()
    save_sharded(tmp_path / "checkpoint-1", arrays, metadata, shards=2)
    assert_array_equal(WALS(**options).restore(tmp_path).project_rows(MATRIX[:5]), saved.project_rows(MATRIX[:5]))
    with pytest.raises(InputError, match="lacks the counts"):
        WALS(frequency_exponent=1).restore(tmp_path)
    with pytest.raises(InputError, match="no checkpoint"):
        WALS().restore(tmp_path / "elsewhere")


def test_projection_uses_its_own_weight_and_changes_nothing():
    model = WALS(rank=8, max_sweeps=4, row_weights=R, column_weights=C).fit(MATRIX)
    u, v = model.row_factors_.copy(), model.column_factors_.copy()
    assert_allclose(model.project_rows(MATRIX[:5]), dense_solve(A[:5], 0.1 + STORED[:5] * C, v, 1), atol=1e-4)
    expected = dense_solve(A.T[:5], 0.1 + 3 * STORED.T[:5] * R, u, 1)
    assert_allclose(model.project_columns(MATRIX[:, :5], weights=3), expected, atol=1e-4)
    assert_array_equal(model.row_factors_, u)
    assert_array_equal(model.column_factors_, v)
    assert model.completed_sweeps_ == 4


@solvers
@pytest.mark.parametrize("values", ["target", "confidence"])
@pytest.mark.parametrize("unobserved", [0, 0.1])
def test_a_rank_above_the_size_without_regularization_stays_finite_and_fits(solver, values, unobserved):
    options = {"regularization": 0, "unobserved_weight": unobserved, "values": values, "max_sweeps": 40}
    for shape, density, scale in itertools.product([(1, 1), (1, 9), (5, 2), (12, 11)], [0, 0.3, 1], [1e-3, 1, 1e7]):
        random = np.random.default_rng(0)
        matrix = scipy.sparse.coo_matrix(scale * random.standard_normal(shape) * (random.random(shape) < density))
        model = WALS(rank=16, solver=solver, **options).fit(matrix)
        scores = model.row_factors_ @ model.column_factors_.T
        cells = matrix.toarray()
        targets, weights = (cells, cells != 0) if values == "target" else (cells > 0, abs(cells))
        assert np.isfinite(scores).all()
        assert np.sum(weights * (targets - scores) ** 2) <= 1e-3 * np.sum(weights * targets**2)


@solvers
@pytest.mark.parametrize("sweeps", [1, 2])
def test_an_index_without_entries_has_zero_factors(solver, sweeps):
    matrix = scipy.sparse.csr_matrix([[1, 0, 2], [0, 0, 0], [3, 0, 0]])
    model = WALS(rank=2, solver=solver, max_sweeps=sweeps).fit(matrix, row_factors=np.ones((3, 2)))
    assert model.row_factors_.any(axis=1).tolist() == model.column_factors_.any(axis=1).tolist() == [True, False, True]


def test_repeated_entries_add_up_and_the_matrix_is_left_alone():
    repeated = scipy.sparse.csr_matrix((np.float32([1, 4, 2]), [1, 0, 1], [0, 3]))
    merged = WALS(rank=2).fit(scipy.sparse.csr_matrix([[4, 3]]))
    assert_array_equal(WALS(rank=2).fit(repeated).column_factors_, merged.column_factors_)
    assert repeated.data.tolist() == [1, 4, 2]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: WALS(rank=1_000_000), "rank"),
        (lambda: WALS(rnak=3), "rnak"),
        (lambda: WALS().fit(A), "sparse"),
        (lambda: WALS().fit(MATRIX * np.nan), "NaN"),
        (lambda: WALS().fit(MATRIX[:0]), "at least one row"),
        (lambda: WALS().fit(scipy.sparse.csr_matrix(([1.0], [7], [0, 1]), (1, 2))), "malformed"),
        (lambda: WALS(row_weights=C).fit(MATRIX), "row_weights has shape"),
        (lambda: WALS(column_weights=-1).fit(MATRIX), "column_weights must"),
        (lambda: WALS().fit(MATRIX.tocsc(), entry_weights=E), "order"),
        (lambda: WALS().fit(MATRIX, row_factors=A), "row_factors"),
        (lambda: WALS(rank=2).fit(MATRIX).project_rows(MATRIX.T), "70 columns"),
        (lambda: WALS(rank=2, row_weights=1e12, column_weights=1e12).fit(MATRIX * 1e11), "overflowed"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_new_object_is_restored_with_its_settings_and_weights_and_then_goes_on(tmp_path):
    weights = np.linspace(0.5, 2, MATRIX.shape[1])
    options = {"rank": 8, "batch_size": 50, "frequency_exponent": 0.5, "column_weights": weights}
    (saved := WALS(**options, max_sweeps=3).fit(MATRIX)).save(tmp_path)
    restored = WALS(max_sweeps=6).restore(tmp_path)
    assert_array_equal(restored.column_factors_, saved.column_factors_)
    assert_array_equal(restored.project_rows(MATRIX.tocsr()[:5]), saved.project_rows(MATRIX.tocsr()[:5]))
    assert_array_equal(restored.fit(MATRIX).row_factors_, WALS(**options, max_sweeps=6).fit(MATRIX).row_factors_)
    assert restored.history_[:3] == saved.history_
    with pytest.raises(InputError, match="rank 8, not 4"):
        WALS(rank=4).restore(tmp_path)
