"""darkroast train"""

from pathlib import Path
from typing import Annotated

import typer

from darkroast.cli import options as shared
from darkroast.cli.restart import restarting_after_device_loss
from darkroast.data.quarantine import DEFAULT_MAX_BAD
from darkroast.data.worker import DEFAULT_TIMEOUT


def register(app: typer.Typer) -> None:
    app.command()(train)


def train(
    definition: Annotated[Path, typer.Argument(metavar="SOLVER|CFG", help="A solver or a cfg.")],
    state: Annotated[
        Path | None, typer.Argument(metavar="[STATE]", help="With --resume, the snapshot to take.")
    ] = None,
    data: shared.DataOption = None,
    weights: Annotated[Path | None, typer.Option(help="Weights to fine-tune from.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from STATE, or from the newest whole snapshot.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="A folder for snapshots, logs and report.")
    ] = None,
    max_iter: Annotated[int | None, typer.Option(min=0, help="Stop at this iteration.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Of weights, order and augmentation.")
    ] = None,
    workers: shared.WorkersOption = None,
    device: shared.DeviceOption = "auto",
    keep: Annotated[
        int | None, typer.Option(min=1, help="Keep only the newest N snapshots.")
    ] = None,
    max_bad: shared.MaxBadOption = DEFAULT_MAX_BAD,
    strict: shared.StrictOption = False,
    read_timeout: Annotated[
        float, typer.Option(min=0.1, help="Seconds on one sample before its reader counts as hung.")
    ] = DEFAULT_TIMEOUT,
    clear: Annotated[
        bool, typer.Option("--clear", help="Start at iteration 0 whatever Darknet weights say.")
    ] = False,
    allow_python: shared.AllowPythonOption = False,
) -> None:
    """Train a model. Ctrl-C saves a snapshot and stops."""
    if state is not None and not resume:
        raise typer.BadParameter(f"'{state}' needs --resume or --weights before it")
    from darkroast.jobs.train import train as run_training

    with restarting_after_device_loss() as restart_from:
        run_training(
            definition,
            data=data,
            weights=weights,
            resume=restart_from or state or resume,
            out=out,
            max_iter=max_iter,
            seed=seed,
            workers=workers,
            device=device,
            keep=keep,
            max_bad=max_bad,
            strict=strict,
            read_timeout=read_timeout,
            clear=clear,
            allow_python=allow_python,
        )
