"""The originals' own command lines. Their arguments pass through untouched."""

from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module

import typer

from darkroast.cli.restart import restarting_after_device_loss

_HELP_FLAGS = frozenset({"-h", "-help", "--help", "-helpshort", "--helpshort"})
_AS_TYPED = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
# Each program's function in darkroast.compat, and its forms.
_PROGRAMS = {
    "caffe": (
        "caffe_tool.main",
        "train -solver FILE [-weights FILES | -snapshot STATE] [-gpu IDS] [--allow-python]",
        "test -model FILE -weights FILE [-iterations N] [-gpu ID] [-stage NAMES] [-level N]",
        "time -model FILE [-iterations N] [-phase TRAIN|TEST] [-gpu ID]",
        "device_query -gpu IDS",
    ),
    "compute_image_mean": ("caffe_data.compute_image_mean", "INPUT_DB [OUTPUT_FILE]"),
    "convert_imageset": (
        "caffe_data.convert_imageset",
        "[-resize_width W -resize_height H] [-gray] [-shuffle] [-check_size] [-backend NAME]"
        " [-encoded] [-encode_type png|jpg] ROOTFOLDER/ LISTFILE DB_NAME",
    ),
    "darknet": (
        "darknet_tool.main",
        "detect CFG WEIGHTS [IMAGE] [-thresh T] [-ext_output]",
        "detector test DATA CFG WEIGHTS [IMAGE] [-thresh T] [-ext_output] [-out JSON]"
        " [-save_labels] [-letter_box]",
        "detector demo DATA CFG WEIGHTS VIDEO [-thresh T] [-ext_output] [-out_filename MP4]",
        "detector train DATA CFG [WEIGHTS] [-clear] [-map] [-gpus IDS]",
        "detector map DATA CFG WEIGHTS [-thresh T] [-iou_thresh T] [-points N]",
        "detector valid DATA CFG WEIGHTS [-out NAME]",
        "detector calc_anchors DATA -num_of_clusters N -width W -height H",
        "classifier predict DATA CFG WEIGHTS [IMAGE] [-t TOP]",
        "classifier train DATA CFG [WEIGHTS] [-clear]",
        "classifier valid DATA CFG WEIGHTS",
        "partial CFG WEIGHTS OUT LAYERS",
    ),
}


def register(app: typer.Typer) -> None:
    for name in _PROGRAMS:
        summary = "Take the original program's arguments."
        app.command(name, help=summary, context_settings=_AS_TYPED)(_command(name))


def _command(name: str) -> Callable[[typer.Context], None]:
    home, *forms = _PROGRAMS[name]

    def run(context: typer.Context) -> None:
        words = context.args
        if not words or not _HELP_FLAGS.isdisjoint(words):
            usage = "\n".join(["Usage:", *(f"  darkroast {name} {form}" for form in forms)])
            typer.echo(usage, err=not words)
            raise typer.Exit(0 if words else 2)
        module, _, function = home.partition(".")
        main = getattr(import_module(f"darkroast.compat.{module}"), function)
        with restarting_after_device_loss() if "train" in words else nullcontext() as snapshot:
            main(words, *[snapshot] if snapshot else [])

    return run
