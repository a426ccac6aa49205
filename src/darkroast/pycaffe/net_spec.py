"""Nets written in Python: `n.conv = layers.Convolution(n.data, kernel_size=3)`."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from darkroast.formats.caffe.schema import Message
from darkroast.pycaffe.proto import caffe_pb2


@dataclass(frozen=True, eq=False)
class Top:
    """The `n`th top of the layer `fn`."""

    fn: "Function"
    n: int

    def to_proto(self) -> Message:
        return to_proto(self)


class Function:
    """A layer: its type, the tops that it reads, and its settings."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), dict(params)
        for index, given in enumerate(self.inputs):
            if not isinstance(given, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(given)})")
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))


def param_name_dict() -> dict[str, str]:
    """Map a layer's type to the start of its settings' field: InnerProduct to inner_product."""
    fields = reversed(caffe_pb2.LayerParameter.DESCRIPTOR.fields)  # BVLC's come first, and win
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in fields
        if field.name.endswith("_param") and field.message_type
    }


_PARAM_NAMES = param_name_dict() | {"Deconvolution": "convolution"}


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """A dict fills a message. A repeated field takes a list, or a lone value."""
    field = getattr(proto, name)
    if hasattr(field, "extend"):
        for item in val if isinstance(val, list | tuple | np.ndarray) else [val]:
            if isinstance(item, Mapping):
                _assign_all(field.add(), item)
            else:
                field.append(item)
    elif isinstance(val, Mapping):
        _assign_all(field, val)
    else:
        setattr(proto, name, val)


def _assign_all(message: Message, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        assign_proto(message, name, value)


class _Writer:
    """Writes each layer after those that it reads. Tops without a name are numbered by type."""

    def __init__(self, names: Mapping[Top | Function, str]) -> None:
        self._names = dict(names)
        self._numbers: Counter[str] = Counter()
        self._layers: dict[Function, Message] = {}

    def net(self, wanted: Iterable[Top | Function]) -> Message:
        pending = [each.fn if isinstance(each, Top) else each for each in wanted][::-1]
        while pending:  # no recursion: a net may be over a thousand layers deep
            fn = pending[-1]
            unwritten = [top.fn for top in fn.inputs if top.fn not in self._layers]
            if unwritten:
                pending.append(unwritten[0])
            elif pending.pop() not in self._layers:
                self._layers[fn] = self._layer(fn)
        return caffe_pb2.NetParameter(layer=self._layers.values())

    def _layer(self, fn: Function) -> Message:
        bottoms = [self._layers[top.fn].top[top.n] for top in fn.inputs]
        tops = bottoms if fn.in_place else [self._name(top, fn) for top in fn.tops]
        name = self._name(fn.tops[0] if fn.tops else fn, fn)
        layer = caffe_pb2.LayerParameter(name=name, type=fn.type_name, bottom=bottoms, top=tops)
        own = getattr(layer, f"{_PARAM_NAMES.get(fn.type_name)}_param", None)
        for key, value in fn.params.items():
            is_own = own is not None and key in own.DESCRIPTOR.fields_by_name
            if not is_own and key not in layer.DESCRIPTOR.fields_by_name:
                raise AttributeError(f"the {fn.type_name} layer '{name}' has no setting '{key}'")
            assign_proto(own if is_own and not key.endswith("param") else layer, key, value)
        return layer

    def _name(self, thing: Top | Function, fn: Function) -> str:
        if thing not in self._names:
            self._numbers[fn.type_name] += 1
            self._names[thing] = f"{fn.type_name}{self._numbers[fn.type_name]}"
        return self._names[thing]


def to_proto(*tops: Top) -> Message:
    """Return the NetParameter of all layers that these tops need."""
    return _Writer({}).net(tops)


class NetSpec:
    """Names tops, by attribute or by key. The methods of a dict are the SSD fork's additions."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __setitem__(self, name: str, value: Top | Function) -> None:
        self.tops[name] = value

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def __setattr__(self, name: str, value: Top | Function) -> None:
        self[name] = value

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("tops", ()):
            raise AttributeError(f"no top is named '{name}'")
        return self[name]

    def keys(self) -> list[str]:
        return list(self.tops)

    def vals(self) -> list[Top | Function]:
        return list(self.tops.values())

    def update(self, name: str, params: Mapping[str, Any]) -> None:
        self[name].fn.params.update(params)

    def to_proto(self) -> Message:
        return _Writer({top: name for name, top in self.tops.items()}).net(self.tops.values())


class Layers:
    """Each attribute makes a layer of that type, and returns its top, its tops, or else itself."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        def make(*inputs: Top, **settings: Any) -> Any:
            fn = Function(type_name, inputs, settings)
            return fn.tops[0] if fn.ntop == 1 else fn.tops or fn

        return make


class Parameters:
    """The constants of each layer's settings, such as `params.Pooling.MAX`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(caffe_pb2, f"{name}Parameter")


layers = Layers()
params = Parameters()
