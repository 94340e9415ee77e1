"""A builder of ONNX graphs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rosenblatt.io.output_kinds import PRODUCER_NAME
from rosenblatt.optional_dependencies import require_extra

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto, ValueInfoProto

# Later versions do not load in every onnxruntime that is in use, so only a graph with RegexFullMatch has one.
_BASE_OPSET_VERSION = 17
_BASE_IR_VERSION = 8
_REGEX_OPSET_VERSION = 20
_REGEX_IR_VERSION = 9

_ML_DOMAIN = "ai.onnx.ml"
_ML_OPSET_VERSION = 2


class OnnxGraphBuilder:
    """Collects the nodes of a graph. A tensor is referred to by its name, which is numbered in order of creation."""

    def __init__(self) -> None:
        require_extra("onnx", "onnx")
        from onnx import helper, numpy_helper

        self._helper = helper
        self._numpy_helper = numpy_helper
        self.inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_input(self, name: str, dtype: DTypeLike, *row_shape: int) -> str:
        """Declare an input of shape (rows, *row_shape), and return its name."""
        self.inputs.append(self._make_value_info(name, dtype, row_shape))
        return name

    def add_output(self, name: str, tensor: str, dtype: DTypeLike, *row_shape: int) -> None:
        """Declare `tensor` as an output of shape (rows, *row_shape). `name` gets a prefix if an input has it too."""
        if any(graph_input.name == name for graph_input in self.inputs):
            name = f"output {name}"
        self._nodes.append(self._helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(self._make_value_info(name, dtype, row_shape))

    def add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add a node and return the name of its output. A string operand names a tensor; any other is a constant."""
        input_names = [operand if isinstance(operand, str) else self.add_constant(operand) for operand in operands]
        output_name = f"_step_{len(self._nodes)}"
        domain = _ML_DOMAIN if operator == "LabelEncoder" else None
        self._nodes.append(self._helper.make_node(operator, input_names, [output_name], domain=domain, **attributes))
        return output_name

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        """Add a Cast node and return the name of its output."""
        return self.add("Cast", tensor, to=self._get_element_type(dtype))

    def add_constant(self, value: ArrayLike) -> str:
        """Add an initialiser and return its name."""
        name = f"_constant_{len(self._constants)}"
        self._constants.append(self._numpy_helper.from_array(np.array(value, order="C"), name))
        return name

    def serialise(self, metadata: dict[str, str]) -> bytes:
        """Return the bytes of the model, without the nodes and constants on which no output depends."""
        helper = self._helper
        nodes, constants = self._select_reachable()
        if any(node.op_type == "RegexFullMatch" for node in nodes):
            opsets = [helper.make_opsetid("", _REGEX_OPSET_VERSION)]
            ir_version = _REGEX_IR_VERSION
        else:
            opsets = [helper.make_opsetid("", _BASE_OPSET_VERSION)]
            ir_version = _BASE_IR_VERSION
        if any(node.domain == _ML_DOMAIN for node in nodes):
            opsets.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET_VERSION))

        graph = helper.make_graph(nodes, "perceptron", self.inputs, self._outputs, constants)
        model = helper.make_model(graph, producer_name=PRODUCER_NAME, opset_imports=opsets, ir_version=ir_version)
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _select_reachable(self) -> tuple[list[NodeProto], list[TensorProto]]:
        """Return the nodes and the constants on which an output depends, in order of creation."""
        required_names = {output.name for output in self._outputs}
        nodes = []
        for node in reversed(self._nodes):
            if required_names.intersection(node.output):
                nodes.append(node)
                required_names.update(node.input)
        nodes.reverse()
        return nodes, [constant for constant in self._constants if constant.name in required_names]

    def _make_value_info(self, name: str, dtype: DTypeLike, row_shape: tuple[int, ...]) -> ValueInfoProto:
        return self._helper.make_tensor_value_info(name, self._get_element_type(dtype), ["rows", *row_shape])

    def _get_element_type(self, dtype: DTypeLike) -> int:
        return self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
