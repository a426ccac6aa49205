"""A prediction in DeepDetect's form."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from darkroast.inference.results import ClassScore, Detection, Prediction
from darkroast.server.calls import PredictOutput, PredictParameters
from darkroast.server.replies import Json
from darkroast.server.store import ServiceRecord


def answer_of(
    prediction: Prediction,
    size: tuple[int, int],
    service: ServiceRecord,
    parameters: PredictParameters,
) -> Json:
    """`size` is the image's own."""
    names, output = service.model.names if service.model else {}, parameters.output
    if prediction.detections is not None:
        kept = _best_boxes(prediction.detections, output)
        return {"classes": [_class(x, names) | {"bbox": _corners(x, size)} for x in kept]}
    if prediction.classes is not None:
        return {"classes": [_class(found, names) for found in prediction.classes]}
    blob = [np.zeros(0), *(prediction.outputs or {}).values()][-1]
    values = blob.ravel().tolist()
    if service.call.parameters.mllib.regression and not parameters.mllib.extract_layer:
        return {"vector": [{"cat": names.get(n, str(n)), "val": v} for n, v in enumerate(values)]}
    is_vector = blob.size == max(blob.shape, default=1)
    if parameters.mllib.extract_layer or service.call.type == "unsupervised" or not is_vector:
        return {"vals": values}
    # A net that ends in a sigmoid, or in nothing: its values are the scores as they stand.
    ranked = sorted(enumerate(values), key=lambda pair: -pair[1])
    least = -np.inf if output.confidence_threshold is None else output.confidence_threshold
    scores = [ClassScore(n, str(n), value) for n, value in ranked if value >= least]
    return {
        "classes": [_class(x, names) for x in scores[: output.best if output.best > 0 else None]]
    }


def mark_last(answers: Sequence[Json]) -> None:
    """DeepDetect's templates need `last` on the end of each list of classes or values."""
    for answer in answers:
        for listed in (answer.get("classes"), answer.get("vector")):
            if isinstance(listed, list) and listed:
                mark_last(listed)
                listed[-1]["last"] = True
        for chained in answer.values():
            if isinstance(chained, dict):
                mark_last([chained])
    if answers and "vals" in answers[-1]:
        answers[-1]["last"] = True


def _class(found: ClassScore, names: Mapping[int, str]) -> Json:
    return {"cat": names.get(found.class_id, found.name), "prob": found.confidence}


def _best_boxes(detections: Sequence[Detection], output: PredictOutput) -> list[Detection]:
    """`best` caps the classes of one and the same box, and `best_bbox` the boxes."""
    capped = "best" in output.model_fields_set and output.best > 0
    kept, seen = [], Counter[tuple[float, ...]]()
    for found in sorted(detections, key=lambda found: -found.confidence):
        seen[found.box] += 1
        if not capped or seen[found.box] <= output.best:
            kept.append(found)
    return kept[: output.best_bbox] if output.best_bbox > 0 else kept


def _corners(found: Detection, size: tuple[int, int]) -> Json:
    """DeepDetect multiplies fractions of a side by that side less one."""
    left, top, width, height = found.box
    edges = {"xmin": left, "ymin": top, "xmax": left + width, "ymax": top + height}
    return {
        name: min(max(edge / side, 0.0), 1.0) * (side - 1)
        for (name, edge), side in zip(edges.items(), size * 2, strict=True)
    }
