"""An ONNX graph under construction, and arithmetic on its values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
_OPSETS = {"": 20, ML: 3}  # 20 brought RegexFullMatch and StringSplit
_IR_VERSION = 9


class GraphBuilder:
    """An ONNX graph under construction. A value is its name, and a NumPy value among inputs becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: Any, output: str | None = None, outputs: int = 1, **attributes: Any) -> str:
        """Adds an op, and returns the first of its `outputs`. `attributes` may hold its `domain` and `name` too."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        output = output or f"{kind}/{len(self._nodes)}"  # no input's name has a slash
        unused = [f"{output}/{number}" for number in range(1, outputs)]
        self._nodes.append(helper.make_node(kind, names, [output, *unused], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"constant/{len(self._constants)}"))
        return self._constants[-1].name

    def model(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "refit", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfx-refit")

    def where(self, mask: Value, if_true: Any, if_false: Any) -> Value:
        """As NumPy's, so that a builder can stand in for that module."""
        return mask.op("Where", if_true, if_false)


def _operator(kind: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    return lambda own, other: own.op(kind, other, reflected=reflected)


class Value:
    """Doubles or booleans in a graph, with Python's operators, so that formulas for arrays work on them too."""

    def __init__(self, graph: GraphBuilder, name: str) -> None:
        self.graph, self.name = graph, name

    def op(self, kind: str, *others: Any, reflected: bool = False) -> Value:
        """Adds an op on this and other values or numbers."""
        inputs = [self.name, *(one.name if isinstance(one, Value) else np.float64(one) for one in others)]
        return Value(self.graph, self.graph.op(kind, *(reversed(inputs) if reflected else inputs)))

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __truediv__ = _operator("Div")
    __and__, __or__ = _operator("And"), _operator("Or")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")

    def __floordiv__(self, other: Any) -> Value:
        return (self / other).op("Floor")

    def __mod__(self, other: Any) -> Value:
        return self - self // other * other
