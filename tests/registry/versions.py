"""Versions with a few bytes for a model, for tests of the registry alone."""

import uuid

from refit_components.data.spec import SplitRule
from refit_pipelines.registry import actions
from refit_pipelines.registry.events import Version

MODEL_FILES = ("saved_model.pb", "variables/variables.index", "assets.extra/refit/slots.json")


def candidate(registry, run=None, **fields):
    run = run or uuid.uuid4().hex
    defaults = {"status": "promoted", "fingerprint": run, "recipe": run, "beat": registry.state().champion}
    empty = {"reasons": (), "metrics": {}, "rows": {}, "seconds": {}, "libraries": {}}
    return Version(run=run, kind="gbdt", split=SplitRule(by="hash"), **empty, **defaults | fields)


def commit(registry, version=None, forced=False, **fields):
    version = version or candidate(registry, **fields)
    for name in MODEL_FILES:
        registry.store.create(f"versions/{version.run}/saved_model/{name}", version.run.encode())
    return actions.add_version(registry, version, forced)


def served(registry):
    """The version that TensorFlow Serving would load: that of the highest folder with a graph."""
    store = registry.store
    number = max(int(name) for name in store.names("serving") if store.exists(f"serving/{name}/saved_model.pb"))
    (run,) = {store.read(f"serving/{number}/{name}").decode() for name in MODEL_FILES}
    return next(number for number, version in registry.state().versions.items() if version.run == run)
