"""From a finished graph to the bytes of an ONNX file."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

import darkroast
from darkroast.errors import ExportError, import_extra
from darkroast.export.graph import OPSET, Graph, Value

_IR_VERSION = 8  # the one that came with the opset, so that older runtimes open the file
_LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for all but the weights


def onnx_bytes(
    graph: Graph, title: str = "net", metadata: Mapping[str, str] | None = None
) -> bytes:
    onnx = import_extra("onnx", "onnx", "exporting")
    helper, names = onnx.helper, _name_values(graph)
    constants = {value: value.array for value in names if value.array is not None}
    if sum(array.size * value.dtype.itemsize for value, array in constants.items()) > _LARGEST_FILE:
        raise ExportError(
            "its weights are over the 2 GiB that an ONNX file holds", fix="try --fp16"
        )

    def attribute(setting: Any) -> Any:
        is_type = isinstance(setting, np.dtype)
        return helper.np_dtype_to_tensor_dtype(setting) if is_type else setting

    def declared(values: Mapping[str, Value]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, attribute(value.dtype), graph.axis_names[name])
            for name, value in values.items()
        ]

    nodes = [
        helper.make_node(
            operation.kind,
            ["" if value is None else names[value] for value in operation.inputs],
            [names[value] for value in operation.outputs],
            f"{operation.layer}/{operation.kind}_{number}",
            **{key: attribute(setting) for key, setting in operation.attributes.items()},
        )
        for number, operation in enumerate(graph.operations)
    ]
    model = helper.make_model(
        helper.make_graph(nodes, title, declared(graph.inputs), declared(graph.outputs)),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="darkroast",
        producer_version=darkroast.__version__,
    )
    for value, array in constants.items():
        model.graph.initializer.add(
            name=names[value],
            data_type=attribute(value.dtype),
            dims=array.shape,
            raw_data=np.asarray(array, value.dtype.newbyteorder("<")).tobytes(),
        )
    helper.set_model_props(model, dict(metadata or {}))
    return bytes(model.SerializeToString())


def _name_values(graph: Graph) -> dict[Value, str]:
    """Blobs keep their names, and all else is named after its layer."""
    names = {value: name for name, value in (*graph.inputs.items(), *graph.outputs.items())}
    taken, numbers = set(names.values()), count()
    for operation in graph.operations:
        for value in filter(None, [*operation.inputs, *operation.outputs]):
            if value not in names:
                name = value.name
                while not name or name in taken:
                    name = f"{operation.layer}/{next(numbers)}"
                names[value] = name
                taken.add(name)
    return names
