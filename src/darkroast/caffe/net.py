"""Build the layers of a prototxt and wire them into a network, reporting all mistakes at once."""

from dataclasses import dataclass
from pathlib import Path

from darkroast import notices
from darkroast.caffe import layers as _registered  # noqa: F401
from darkroast.caffe.definition import BuildOptions, LayerSpec, active_layers
from darkroast.caffe.layer import LAYERS, MANY, CaffeLayer, FedLayer
from darkroast.caffe.parameters import NetParam, share_parameters
from darkroast.errors import DarkroastError, DefinitionError, nearest, raise_all
from darkroast.formats.caffe.prototxt import Document
from darkroast.graph.layer import Node, Shape
from darkroast.graph.network import Network


@dataclass(frozen=True)
class CaffeNet:
    """Its blobs hold no values until `fill_parameters` or `load_weights` has run."""

    name: str
    path: Path
    layers: list[CaffeLayer]  # all of them; the network runs those that are not fed
    network: Network
    params: list[NetParam]
    loss_weights: dict[str, float]  # by top

    @property
    def fed_layers(self) -> list[FedLayer]:
        return [layer for layer in self.layers if isinstance(layer, FedLayer)]


def build_net(document: Document, options: BuildOptions) -> CaffeNet:
    specs = active_layers(document, options)
    wiring = _Wiring()
    for spec in specs:
        wiring.add(spec)
    raise_all([*document.place.unknown, *wiring.errors])
    if not specs:
        phase = "TRAIN" if options.training else "TEST"
        raise DefinitionError(
            f"has no layer in the {phase} phase",
            file=document.path,
            fix="check that this is a net's prototxt, and its include rules",
        )
    params = share_parameters(wiring.layers)
    network = Network(wiring.nodes, wiring.inputs, list(wiring.unread), document.path)
    network.train(options.training)
    name = document.message.name
    return CaffeNet(name, document.path, wiring.layers, network, params, wiring.loss_weights)


class _Wiring:
    def __init__(self) -> None:
        self.layers: list[CaffeLayer] = []
        self.nodes: list[Node] = []
        self.inputs: dict[str, Shape] = {}
        self.unread: dict[str, None] = {}  # an ordered set: the net's outputs
        self.loss_weights: dict[str, float] = {}
        self.errors: list[DarkroastError] = []
        # None marks the top of a layer that failed. Its readers are passed over, not blamed.
        self._shapes: dict[str, Shape | None] = {}

    def add(self, spec: LayerSpec) -> None:
        message = spec.message
        unknown = spec.place.all_unknown()
        self.errors.extend(unknown)
        built = False
        try:
            cls = _class_of(spec)
            _check_counts(spec, cls)
            self._check_names(spec)
            shapes = [shape for name in message.bottom if (shape := self._shapes[name]) is not None]
            if not unknown and len(shapes) == len(message.bottom):
                self._connect(cls(spec, shapes), shapes)
                built = True
        except DarkroastError as error:
            self.errors.append(error)
        if not built:
            self._shapes.update(dict.fromkeys(message.top))

    def _check_names(self, spec: LayerSpec) -> None:
        message = spec.message
        for name in message.bottom:
            if name not in self._shapes:
                similar = nearest(name, self._shapes)
                self._shapes[name] = None
                raise spec.error(
                    f"its bottom '{name}' is not a top of any earlier layer in this phase",
                    "bottom",
                    fix=f"did you mean '{similar}'?"
                    if similar
                    else "add the layer that makes it, or check that layer's include rule",
                )
        for name in message.top:
            if self._shapes.get(name) is not None and name not in message.bottom:
                cause = f"its top '{name}' is already made by an earlier layer"
                raise spec.error(cause, "top", fix="rename one, or give each its own phase")

    def _connect(self, layer: CaffeLayer, shapes: list[Shape]) -> None:
        spec, message = layer.spec, layer.spec.message
        tops = tuple(message.top) or ((self._unused_name(spec.name),) if layer.is_loss else ())
        made = dict(zip(tops, layer.output_shapes(shapes), strict=False))
        for name, shape in made.items():
            layer.require_sane(shape, f"its top '{name}'")
        self._shapes.update(made)
        self.layers.append(layer)
        if len(message.param) > len(layer.blobs):
            notices.warn(
                f"layer '{spec.name}' has {len(layer.blobs)} blobs, so its further "
                "'param' entries do nothing",
                file=spec.path,
                line=spec.place.line_of("param"),
            )
        if isinstance(layer, FedLayer):
            self.inputs.update(made)
            return
        bottoms = tuple(message.bottom)
        detached = frozenset(at for at, wanted in enumerate(message.propagate_down) if not wanted)
        self.nodes.append(
            Node(spec.name, message.type, layer, bottoms, tops, spec.place.line, detached)
        )
        for name in bottoms:
            self.unread.pop(name, None)
        self.unread.update(dict.fromkeys(tops))
        weights = message.loss_weight or [float(layer.is_loss)]
        self.loss_weights.update({top: w for top, w in zip(tops, weights, strict=False) if w})

    def _unused_name(self, name: str) -> str:
        return self._unused_name(f"{name}_loss") if name in self._shapes else name


def _class_of(spec: LayerSpec) -> type[CaffeLayer]:
    kind = spec.message.type
    if kind not in LAYERS:
        cause = f"layer '{spec.name}' has " + (f"the unknown type '{kind}'" if kind else "no type")
        line = spec.place.line_of("type")
        raise DefinitionError(cause, file=spec.path, line=line, fix=LAYERS.suggestion(kind))
    return LAYERS[kind]


def _check_counts(spec: LayerSpec, cls: type[CaffeLayer]) -> None:
    message = spec.message
    tops = len(message.top) or int(cls.is_loss)
    for field, count, (least, most) in (
        ("bottom", len(message.bottom), cls.bottom_counts),
        ("top", tops, cls.top_counts),
    ):
        if not least <= count <= most:
            wanted = f"at least {least}" if most == MANY else f"{least} to {most}"
            cause = f"has {count} '{field}' fields, but takes {least if least == most else wanted}"
            raise spec.error(cause, field, fix=f"add or remove a {field}")
    for field, per, count in (
        ("loss_weight", "top", tops),
        ("propagate_down", "bottom", len(message.bottom)),
    ):
        if len(getattr(message, field)) not in (0, count):
            raise spec.error(
                f"needs one {field} for each {per}, or none", field, fix=f"give {count}"
            )
