"""darkroast new"""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from darkroast.errors import printable


class Architecture(StrEnum):
    RESNET18 = "resnet18"


def register(app: typer.Typer) -> None:
    app.command()(new)


def new(
    architecture: Annotated[Architecture, typer.Argument(help="The net to write.")],
    classes: Annotated[int, typer.Option(min=2, help="How many classes it tells apart.")],
    pretrained: Annotated[
        bool, typer.Option("--pretrained", help="Download timm's ImageNet weights.")
    ] = False,
    weights: Annotated[
        Path | None, typer.Option(metavar="X.safetensors", help="Those weights, from a file.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path(),
) -> None:
    """Write a classifier's net, solver and first weights, in Caffe's formats."""
    from darkroast.jobs import new as job

    for path in job.new_resnet18(out, classes, pretrained=weights or pretrained):
        print(printable(f"wrote {path}"))
    train, test, solver, start = (
        printable(shlex.quote(str(out / name)))
        for name in ("train_lmdb", "test_lmdb", job.SOLVER, job.WEIGHTS)
    )
    print(
        "next, with a folder of photos for each class:\n"
        f"  darkroast data convert TRAIN {train} --resize 256x256 --shuffle\n"
        f"  darkroast data convert TEST {test} --resize 256x256\n"
        f"  darkroast train {solver} --weights {start}"
    )
