"""The weights with which the four retrievers' scores add up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

_TIE_BREAKER = 0.001  # no weight is zero, so that the others order what one retriever cannot
_GRID = (_TIE_BREAKER, 0.1, 0.2, 0.35, 0.6, 1.0, 1.7, 3.0, 5.0, 10.0)
_ROUNDS = 2


class Blend(NamedTuple):
    """Each retriever scores from about 0 to 1."""

    wals: float = 1.0
    neighbours: float = 1.0
    history: float = 1.0
    trending: float = 1.0

    @staticmethod
    def only(name: str) -> Blend:
        return Blend(*(1.0 if field == name else _TIE_BREAKER for field in Blend._fields))


def search_blend(quality: Callable[[Blend], float], retrievers: Sequence[str]) -> Blend:
    """A coordinate search from the best one of these retrievers, whose weight stays 1."""
    tried = {Blend.only(name): quality(Blend.only(name)) for name in retrievers}
    start = max(tried, key=tried.__getitem__)
    for name in [name for name in retrievers if getattr(start, name) != 1] * _ROUNDS:
        best = max(tried, key=tried.__getitem__)
        for weight in _GRID:
            if (blend := best._replace(**{name: weight})) not in tried:
                tried[blend] = quality(blend)
    return max(tried, key=tried.__getitem__)
