"""The paired bootstrap over groups of keys.

Each key is hashed to one of GROUPS groups, and only the groups' sums are kept. Groups are independent as the keys
are, so resampling them is a cluster bootstrap, at a cost that does not grow with the data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

GROUPS = 2048
_RESAMPLED_BINS = 256


class Totals:
    """Statistics summed over one or many samples of the groups."""

    def __init__(self, sums: Mapping[str, sparse.csr_matrix], draws: np.ndarray) -> None:
        """`sums` are `[groups, width]`; `draws[s, g]` says how often sample s holds group g."""
        self._sums, self._draws = sums, draws
        self._bins: dict[tuple[str, ...], list[np.ndarray]] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        """Returns a narrow statistic of each sample, `[samples, width]`."""
        return self._draws @ self._sums[name].toarray()

    def histogram(self, name: str) -> np.ndarray:
        """Returns a wide, sparse statistic of the first sample, `[width]`."""
        return np.asarray(self._draws[:1] @ self._sums[name])[0]

    def bins(self, *names: str) -> list[np.ndarray]:
        """Returns wide, sparse histograms as `[samples, bins]`, without the bins that are empty in all of them.

        When resampling, neighbouring bins are merged, so that each histogram has a few hundred of equal mass.
        """
        if names not in self._bins:
            used = np.unique(np.concatenate([self._sums[name].indices for name in names]))
            histograms = [self._sums[name][:, used] for name in names]
            if len(self._draws) > 1 and len(used) > _RESAMPLED_BINS:
                merge = _equal_mass_merge(histograms)
                self._bins[names] = [self._draws @ (histogram @ merge).toarray() for histogram in histograms]
            else:
                self._bins[names] = [self._draws @ histogram for histogram in histograms]
        return self._bins[names]


def _equal_mass_merge(histograms: list[sparse.csr_matrix]) -> sparse.csr_matrix:
    """Returns the matrix of zeros and ones, `[bins, merged bins]`, that merges histograms of `[groups, bins]`."""
    cumulative_masses = [np.cumsum(np.asarray(histogram.sum(axis=0)).ravel()) for histogram in histograms]
    quantiles = np.mean([mass / max(mass[-1], 1e-300) for mass in cumulative_masses], axis=0)  # [bins], up to 1
    merged_bins = (quantiles * _RESAMPLED_BINS).astype(int)
    return sparse.csr_matrix((np.ones(len(quantiles)), (np.arange(len(quantiles)), merged_bins)))


@dataclass(frozen=True)
class Metric:
    """A named function of summed statistics."""

    name: str
    higher_is_better: bool
    compute: Callable[[Totals], np.ndarray]
    """One value for each sample. It may be NaN. It must pickle."""
    resampled: bool = True
    """False where the bootstrap is biased, as for a count of distinct things."""

    def __call__(self, totals: Totals) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.compute(totals), np.float64).reshape(-1)


def ratio(numerator: str, denominator: str, totals: Totals) -> np.ndarray:
    """Divides one total by another. With `functools.partial` it is the `compute` of a weighted mean."""
    return totals[numerator][:, 0] / totals[denominator][:, 0]


def group_sums(
    values: np.ndarray | sparse.spmatrix, units: np.ndarray, groups: np.ndarray, count: int
) -> sparse.csr_matrix:
    """Adds statistics up by group, into `[count, width]`: row `units[i]` of `values` goes to row `groups[i]`."""
    membership = sparse.csr_matrix((np.ones(len(units)), (groups, units)), (count, values.shape[0]))
    if sparse.issparse(values):
        return sparse.csr_matrix(membership @ values)
    return sparse.csr_matrix(membership @ np.asarray(values, np.float64).reshape(len(values), -1))


@functools.lru_cache(maxsize=2)
def bootstrap_draws(groups: int, samples: int) -> np.ndarray:
    """Returns how often each sample holds each group, `[samples, groups]`.

    The seed is fixed, and so the samples of two models are paired.
    """
    picks = np.random.default_rng(0).integers(groups, size=(samples, groups))
    flat_indices = picks + groups * np.arange(samples)[:, None]  # so that one bincount serves all samples
    counts = np.bincount(flat_indices.ravel(), minlength=samples * groups)
    return counts.reshape(samples, groups).astype(np.float64)
