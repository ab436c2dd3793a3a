"""TensorFlow's private names."""

import sys
from collections.abc import Mapping
from typing import Any


def call_flat(signature: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """As `signature(**inputs)`, for tensors that are known to fit. Binding them takes longer than one row's answer."""
    outputs = signature.inference_fn.call_flat(*map(inputs.get, signature._arg_keywords), *signature.captured_inputs)
    return dict(zip(sorted(signature.structured_outputs), outputs, strict=True))


def runtime_has_started() -> bool:
    """Whether TensorFlow has started its threads, which a forked process would wait for in vain."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return bool(context and context._initialized)
