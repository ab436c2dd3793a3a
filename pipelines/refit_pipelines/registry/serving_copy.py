"""Keeps a whole copy of the champion under the highest number in `serving`, which is what a model server loads.

TensorFlow Serving tries a folder as soon as it exists, and never returns to a number that it has loaded or given up
on. So no copy is mended in place: the log gives the champion a new number.
"""

from __future__ import annotations

import errno

from refit_models.core.errors import InputError
from refit_pipelines.registry import integrity
from refit_pipelines.registry.events import Event, State
from refit_pipelines.registry.registry import GRAPH_FILE, MODEL, Registry

_KEPT_COPIES = 2  # a server may still be answering from the one before


class PublishError(Exception):
    """The log names a champion that could not be copied to `serving`."""


def is_published(registry: Registry, state: State) -> bool:
    """Whether the champion's copy was ever finished."""
    return _is_finished(registry, state.serving)


def serving_fault(registry: Registry, state: State) -> str | None:
    """What is wrong with the champion's copy, if anything."""
    if state.champion is None:
        return None
    folder, found = f"serving/{state.serving}", "it is missing"
    if state.serving in registry.serving_numbers():
        digests = integrity.model_digests(registry, state, state.champion)
        found = integrity.listed(integrity.differences(registry.store, folder, digests))
    return f"The serving copy {folder} is not version {state.champion}, the champion: {found}." if found else None


def publish(registry: Registry, state: State) -> State:
    """Copies the champion to `serving`, unless its copy is right. Returns the state, with any event of a repair."""

    def renumber(state: State) -> Event | None:
        if state.champion is None or not _is_damaged(registry, state):
            return None
        integrity.require_whole(registry, state, state.champion, within=f"{MODEL}/")
        reason = f"{serving_fault(registry, state)} It is published again under a new number."
        return Event(type="repair", serving=state.serving, reason=reason)

    try:
        if _is_damaged(registry, state):
            state = registry.append(renumber)
        if state.champion and state.serving not in registry.serving_numbers():
            _copy(registry, state, state.champion)
    except Exception as error:
        behind = f"Version {state.champion} is the champion in the log, but it has not reached `serving`"
        if isinstance(error, InputError):
            raise InputError(f"{behind}. {error}") from None
        cause = "the disk is full" if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) else repr(error)
        raise PublishError(
            f"{behind}: {cause}. Once that is put right, repeat this command or run `refit verify JOB --repair`."
        ) from error
    return state


def superseded_copies(registry: Registry, state: State, whole_too: bool) -> list[str]:
    """The log's own copies that no server needs: those that were cut off, and with `whole_too` the old ones."""
    numbers = [number for number in registry.serving_numbers() if number in state.copies]
    finished = [number for number in numbers if _is_finished(registry, number)]
    cut_off = [number for number in numbers if number not in finished and number < max(finished, default=0)]
    return [f"serving/{number}" for number in (*cut_off, *(finished[:-_KEPT_COPIES] if whole_too else ()))]


def _is_finished(registry: Registry, number: int) -> bool:
    """Whether a copy has its graph, which is the last file to be written."""
    return registry.store.exists(f"serving/{number}/{GRAPH_FILE}")


def _is_damaged(registry: Registry, state: State) -> bool:
    return state.serving in registry.serving_numbers() and serving_fault(registry, state) is not None


def _copy(registry: Registry, state: State, number: int) -> None:
    folder = integrity.require_whole(registry, state, number, within=f"{MODEL}/")
    # In a bucket the files appear one by one, and a server that found the graph first could load half a model.
    names = sorted(integrity.model_digests(registry, state, number), key=lambda name: name == GRAPH_FILE)
    registry.store.copy_folder(f"{folder}/{MODEL}", names, f"serving/{state.serving}")
