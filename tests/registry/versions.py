"""Versions with a few bytes for a model, for tests of the registry alone."""

import uuid
from pathlib import Path

from refit_components.data.spec import SplitRule
from refit_pipelines.registry import actions
from refit_pipelines.registry.events import Version
from tests.gate.evidence import measurements, night

MODEL_FILES = ("saved_model.pb", "variables/variables.index", "assets.extra/refit/slots.json")


def candidate(registry, run=None, **fields):
    run = run or uuid.uuid4().hex
    defaults = {"status": "promoted", "fingerprint": run, "recipe": run, "beat": registry.state().champion}
    empty = {"reasons": (), "metrics": {}, "rows": {}, "seconds": {}, "libraries": {}}
    return Version(run=run, kind="gbdt", split=SplitRule(by="hash"), **empty, **defaults | fields)


def commit(registry, version=None, forced=False, **fields):
    """With the evidence that earns the version its `status`, and makes it the anchor if it `anchors`."""
    version = version or candidate(registry, **fields)
    for name in MODEL_FILES:
        registry.store.create(f"versions/{version.run}/saved_model/{name}", version.run.encode())
    registry.store.create(f"versions/{version.run}/job.json", b"{}")
    loss = 0.9 if version.status == "rejected" else 0.3 if version.anchors else 0.35
    return actions.add_version(
        registry, version, night(measurements(loss, champion=0.35), champion_version=version.beat), forced
    )


def served(registry):
    """The version that TensorFlow Serving would load: that of the highest folder, which must be whole."""
    store = registry.store
    number = max(map(int, store.names("serving")))
    (run,) = {store.read(f"serving/{number}/{name}").decode() for name in MODEL_FILES}
    return next(number for number, version in registry.state().versions.items() if version.run == run)


def path_of(registry, number, name=""):
    return Path(registry.store.location(f"{registry.folder(registry.state(), number)}/{name}"))


def contents(registry):
    return {name: registry.store.read(name) for name in registry.store.files()}
