"""The two digests by which a run is recognised as one that has been made before.

Both leave out every key that is at its default. So a release can add a key without making old jobs look new.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from refit_models.core import migrations
from refit_pipelines.job.config import Job
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import JOB_FILE, Registry


class RunDigests(NamedTuple):
    """What identifies a run."""

    fingerprint: str
    """Of the inputs, all settings and the libraries' versions."""
    recipe: str
    """Of the inputs and the sections `data` and `model`. That of a rolled-back version is not promoted again."""
    repeats_newest: bool
    """Whether the run would make the newest version again."""

    def or_earlier(self, earlier: RunDigests, state: State) -> RunDigests:
        """These digests, but for what the registry knows under those that an earlier release took of the same run."""
        is_withdrawn = any(state.versions[number].recipe == earlier.recipe for number in state.withdrawn)
        recipe = earlier.recipe if is_withdrawn else self.recipe
        return RunDigests(self.fingerprint, recipe, self.repeats_newest or earlier.repeats_newest)


def run_digests(job: Job, contents: Any, libraries: Mapping[str, str], registry: Registry, state: State) -> RunDigests:
    """Identifies a run of the job. `contents` stands for its inputs: the digests of its files, its code and so on."""

    def fingerprint_of(settings: Mapping[str, Any]) -> str:
        return digest([contents, settings, libraries])

    def recipe_of(settings: Mapping[str, Any]) -> str:
        return digest([contents, settings["data"], settings["model"]])

    resolved, non_defaults = job.resolved(), job.non_defaults()
    fingerprint, recipe = fingerprint_of(non_defaults), recipe_of(non_defaults)
    repeats = state.repeats(fingerprint)

    # A digest cannot be migrated, and earlier releases took theirs of the whole stored job. So where a stored job
    # means the same as this one, the digests are also taken of its text.
    rolled_back = {state.versions[number].recipe for number in state.withdrawn}
    for stored in () if repeats and not rolled_back else _stored_jobs(registry, state):
        completed = migrations.job_settings(stored, resolved, non_defaults)
        repeats = repeats or (completed == resolved and state.repeats(fingerprint_of(stored)))
        if all(completed.get(key) == resolved[key] for key in ("data", "model")) and recipe_of(stored) in rolled_back:
            recipe = recipe_of(stored)
    return RunDigests(fingerprint, recipe, repeats)


def digest(value: Any) -> str:
    """The SHA-256 of a value's JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _stored_jobs(registry: Registry, state: State) -> Iterator[dict[str, Any]]:
    """The jobs of the newest version, the champion and the rolled-back versions, as far as their files are there."""
    for number in {state.newest, state.champion, *state.withdrawn} - state.cleared:
        if number:
            with contextlib.suppress(FileNotFoundError, KeyError, TypeError, ValueError):  # `verify` reports damage
                yield json.loads(registry.store.read(f"{registry.folder(state, number)}/{JOB_FILE}"))["job"]
