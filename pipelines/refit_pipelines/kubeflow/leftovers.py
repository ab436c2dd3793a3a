"""Folders that a step leaves for its next try, on a volume or in a bucket."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError

_ABANDONED_SECONDS = 7 * 86400


@contextlib.contextmanager
def kept_until_success(store: Store, prefix: str, run: str) -> Iterator[str]:
    """The location of this run's folder. Those with the same prefix that other runs gave up long ago are deleted."""
    for name in store.names(""):
        if name.startswith(prefix) and name != prefix + run and store.age(name) > _ABANDONED_SECONDS:
            discard(store, name)
    yield store.location(prefix + run)
    discard(store, prefix + run)


def discard(store: Store, name: str) -> None:
    """A job needs no right to delete."""
    with contextlib.suppress(InputError, OSError):
        store.remove(name)
