"""DeepDetect's measures of a classifier, under its names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

_OF_CLASSIFIERS = re.compile(r"acc(-[1-9][0-9]{0,5})?|f1|f1full|mcll|auc|mcc|cmdiag|cmfull")
_LEAST_PROBABILITY = 1e-38  # about float32's


def unknown_measures(wanted: Sequence[str], *, detects: bool) -> list[str]:
    known = re.compile("map") if detects else _OF_CLASSIFIERS
    return [f"parameters.output.measure.{name}" for name in wanted if not known.fullmatch(name)]


def measure(
    probabilities: Floats,
    labels: NDArray[np.int64],
    wanted: Sequence[str],
    names: Mapping[int, str],
) -> dict[str, Any]:
    """`probabilities` has a row for each sample. `acc` is always given."""
    samples, classes = probabilities.shape
    own = probabilities[np.arange(samples), labels]
    # Ties and NaN count against the answer, so that a dead net does not look perfect.
    ranks = (~(probabilities < own[:, None])).sum(1)
    found: dict[str, Any] = {}
    for name in filter(_OF_CLASSIFIERS.fullmatch, ["acc", *wanted]):
        if name.startswith("acc"):
            found[name] = float(np.mean(ranks <= int(name[4:] or 1)))
    if "mcll" in wanted:
        found["mcll"] = float(-np.log(np.maximum(own, _LEAST_PROBABILITY, dtype=float)).mean())
    if "auc" in wanted and classes == 2:
        found["auc"] = _area_under_roc(probabilities[:, 1], labels == 1)
    if {"f1", "f1full", "mcc", "cmdiag", "cmfull"}.intersection(wanted):
        confusion = np.zeros((classes, classes))
        np.add.at(confusion, (labels, probabilities.argmax(1)), 1)
        listed = [names.get(number, str(number)) for number in range(classes)]
        found |= _from_confusion(confusion, wanted, listed)
    return found


def _from_confusion(confusion: Floats, wanted: Sequence[str], names: list[str]) -> dict[str, Any]:
    """A row is a true class. The means over classes are unweighted."""
    right, true, given = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    total = true.sum()
    recalls, precisions = right / np.maximum(true, 1), right / np.maximum(given, 1)
    f1s = 2 * right / np.maximum(true + given, 1)
    found: dict[str, Any] = {}
    if "f1" in wanted or "f1full" in wanted:
        means = {"f1": f1s, "precision": precisions, "recall": recalls, "accp": right.sum() / total}
        found |= {name: float(np.mean(values)) for name, values in means.items()}
    if "f1full" in wanted:
        found |= {"f1s": f1s.tolist(), "precisions": precisions.tolist()}
        found |= {"recalls": recalls.tolist(), "labels": names}
    if "cmdiag" in wanted:
        found |= {"cmdiag": recalls.tolist(), "labels": names}
    if "cmfull" in wanted:
        shares = confusion / np.maximum(true, 1)[:, None]
        found["cmfull"] = [{name: row} for name, row in zip(names, shares.tolist(), strict=True)]
    if "mcc" in wanted:  # Gorodkin's form, which is Matthews' for two classes
        spread = (total**2 - given @ given) * (total**2 - true @ true)
        found["mcc"] = float((right.sum() * total - true @ given) / np.sqrt(spread or 1))
    return found


def _area_under_roc(scores: Floats, positive: NDArray[np.bool_]) -> float:
    """The chance that a positive outscores a negative, with a tie counting half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    beaten = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    pairs = len(negatives) * len(positives)
    return float(beaten.sum() / 2 / pairs) if pairs else float("nan")
