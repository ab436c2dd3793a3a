"""tf.Transform's way to write a graph without starting a Beam pipeline."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorflow_transform import impl_helper


def write_graph(preprocessing_fn: Callable[..., Any], input_specs: Mapping[str, Any], folder: str) -> None:
    """For a function with no analyzers. `tft.TFTransformOutput(folder)` opens the result."""
    impl_helper.analyze_in_place(
        preprocessing_fn,
        force_tf_compat_v1=False,
        feature_specs={},
        type_specs=input_specs,
        transform_output_path=folder,
    )
