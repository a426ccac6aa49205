"""Older ways to write a net, rewritten in memory as today's."""

from darkroast.errors import DefinitionError
from darkroast.formats.caffe import schema
from darkroast.formats.caffe.prototxt import Document, Place

_LEGACY_AXES = 4


def upgrade_net(document: Document) -> Document:
    if document.message.layers:
        raise DefinitionError(
            "uses the 'layers' blocks of Caffe before 2015",
            file=document.path,
            line=document.place.line_of("layers"),
            fix="convert it with Caffe's upgrade_net_proto_text",
        )
    _inputs_to_layer(document)
    return document


def _inputs_to_layer(document: Document) -> None:
    net = document.message
    if not net.input:
        return
    dims = net.input_dim
    shapes = [list(shape.dim) for shape in net.input_shape]
    shapes += [dims[at : at + _LEGACY_AXES] for at in range(0, len(dims), _LEGACY_AXES)]
    line = document.place.line_of("input")
    if len(shapes) != len(net.input) or len(dims) % _LEGACY_AXES:
        raise DefinitionError(
            f"has {len(net.input)} 'input', {len(net.input_shape)} 'input_shape' "
            f"and {len(dims)} 'input_dim' fields",
            file=document.path,
            line=line,
            fix="give each input one input_shape, or four input_dim",
        )
    layer = schema.new("LayerParameter", name="input", type="Input", top=net.input)
    for shape in shapes:
        layer.input_param.shape.add(dim=shape)
    net.layer.insert(0, layer)
    document.place.fields.setdefault("layer", []).insert(0, Place(line))
    for name in ("input", "input_shape", "input_dim"):
        net.ClearField(name)
