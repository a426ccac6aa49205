"""darkroast predict"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from darkroast import notices
from darkroast.cli import options as shared
from darkroast.cli import prediction_options as predicting
from darkroast.errors import DataError, printable

if TYPE_CHECKING:
    from darkroast.inference.results import Prediction

_VALUES_SHOWN = 8


def register(app: typer.Typer) -> None:
    app.command()(predict)


def predict(
    model: shared.ModelArgument,
    weights: shared.WeightsArgument,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, folders or videos.")
    ],
    threshold: predicting.ThresholdOption = None,
    top: Annotated[int, typer.Option(min=1, help="Classes to give for each image.")] = 5,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the results, and save blobs, here.")
    ] = None,
    blob: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Give this blob's values too. May be repeated."),
    ] = None,
    names: predicting.NamesOption = None,
    data: shared.DataOption = None,
    size: shared.SizeOption = None,
    nms: predicting.OverlapOption = None,
    letterbox: predicting.LetterboxOption = None,
    mean: predicting.MeanOption = None,
    scale: predicting.ScaleOption = None,
    channel_order: predicting.ChannelOrderOption = None,
    engine: predicting.EngineOption = predicting.EngineName.AUTO,
    workers: shared.WorkersOption = None,
    device: shared.DeviceOption = "auto",
    allow_python: shared.AllowPythonOption = False,
    as_json: shared.JsonOption = False,
) -> None:
    """Find classes or objects in images."""
    input_size = shared.parse_size(size)
    from darkroast.model import load

    predictions = load(model, weights, device=device, allow_python=allow_python).predictions(
        inputs,
        save=save,
        workers=workers,
        engine=engine.value,
        blobs=blob or (),
        threshold=threshold,
        top=top,
        names=names,
        data=data,
        size=input_size,
        nms=nms,
        letterbox=letterbox,
        mean=predicting.parse_mean(mean),
        scale=scale,
        channel_order=channel_order and channel_order.value,
    )
    entries, failed, answered = [], [], 0
    for prediction in predictions:
        if prediction.error is None:
            answered += 1
        else:
            failed.append(prediction)
        if as_json:
            entries.append(prediction.as_json())
        elif prediction.error is None:
            print(*map(printable, _lines(prediction)), sep="\n")
    if as_json:
        shared.print_json(entries)
    elif blob and save is None:
        notices.inform(
            "a blob's values are only glimpsed here; --save DIR or --json gives them all"
        )
    _report_failures(failed, answered)


def _report_failures(failed: list["Prediction"], answered: int) -> None:
    """The job has failed only if no image was answered."""
    fatal = failed.pop() if failed and not answered else None
    for prediction in failed:
        notices.warn(str(prediction.error), file=prediction.image)
    if fatal:
        raise DataError(str(fatal.error), file=fatal.image, fix="name an image file that is whole")


def _lines(prediction: "Prediction") -> list[str]:
    frame = "" if prediction.frame is None else f", frame {prediction.frame}"
    lines = [prediction.image + frame]
    lines += [f"  {found.confidence:6.1%}  {found.name}" for found in prediction.classes or []]
    for found in prediction.detections or []:
        left, top, width, height = map(round, found.box)
        lines.append(f"  {found.confidence:6.1%}  {found.name}  {width}x{height} at {left},{top}")
    if prediction.detections == []:
        lines.append("  nothing found")
    for name, array in (prediction.outputs or {}).items():
        values = " ".join(f"{value:.4g}" for value in array.flat[:_VALUES_SHOWN])
        more = " ..." if array.size > _VALUES_SHOWN else ""
        lines.append(f"  {name} ({'x'.join(map(str, array.shape))}): {values}{more}")
    return lines
