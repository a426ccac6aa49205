"""What to say about a section that darkroast does not run."""

from darkroast.darknet.layers import LAYERS
from darkroast.errors import DefinitionError
from darkroast.formats.darknet.cfg import NET_SECTIONS, Section

_TEXT_SECTIONS = ("rnn", "gru", "lstm")
_FORKS = {
    "darkflow": ("select", "extract", "conv-extract"),
    "YOLOR": (
        *("implicit_add", "implicit_mul", "implicit_cat", "shift_channels", "control_channels"),
        *("alternate_channels", "select_channels", "jde"),
    ),
    "PyTorch_YOLOv4": ("route_lhalf", "route2", "route3"),
    "YOLOv3v4-ModelCompression": ("depthwise", "se"),
}
_EQUIVALENTS = {
    "depthwise": "Darknet writes it as [convolutional] with groups equal to its filters",
    "se": "Darknet writes it as [avgpool], two [convolutional] and [scale_channels]",
    "route_lhalf": "Darknet writes it as [route] with groups=2 and group_id=0",
}


def refusal(section: Section) -> DefinitionError:
    name = section.name
    if name in NET_SECTIONS:
        return section.error(f"[{name}] comes a second time", fix="keep only the first")
    if name in _TEXT_SECTIONS:
        return section.error(
            f"[{name}] is a recurrent section for text, which darkroast does not run",
            fix="only nets that take images are supported",
        )
    if fork := next((fork for fork, names in _FORKS.items() if name in names), None):
        return section.error(
            f"[{name}] is a section of {fork}, not of Darknet, and darkroast does not run it",
            fix=_EQUIVALENTS.get(name, f"run this cfg with {fork}"),
        )
    return section.error(f"[{name[:60]}] is not a known section", fix=LAYERS.suggestion(name))
