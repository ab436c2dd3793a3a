"""Copies a champion to where a model server looks for it."""

from refit_components.runtime.storage import Store

GRAPH_FILE = "saved_model.pb"


def publish(store: Store, source: str, number: int) -> None:
    """Copies the SavedModel in `source` to `serving/NUMBER`, or finishes a copy that was cut off."""
    target = f"serving/{number}"
    if store.exists(f"{target}/{GRAPH_FILE}"):
        return
    # TensorFlow Serving loads a folder as soon as it has the graph.
    for name in sorted(store.files(source), key=lambda name: name == GRAPH_FILE):
        with store.open(f"{source}/{name}") as stream:
            store.create(f"{target}/{name}", stream)
