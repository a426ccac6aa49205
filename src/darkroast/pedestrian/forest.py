"""The boosted forest, which starts from the RPN's log odds and adds its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkroast.errors import import_extra
from darkroast.pedestrian.settings import Settings

Floats = NDArray[np.float32]

_BINS = 63


def lightgbm() -> Any:
    return import_extra("lightgbm", "pedestrian", "RPN+BF's forest")


@dataclass(frozen=True)
class Samples:
    features: Floats
    margins: Floats  # the RPN's

    def __len__(self) -> int:
        return len(self.margins)

    def take(self, which: NDArray[Any] | slice) -> "Samples":
        return Samples(self.features[which], self.margins[which])

    @staticmethod
    def joined(parts: "list[Samples]") -> "Samples":
        return Samples(
            np.concatenate([p.features for p in parts]), np.concatenate([p.margins for p in parts])
        )


class Forest:
    def __init__(self, text: str) -> None:
        self.text = text  # LightGBM's own format
        self._booster = lightgbm().Booster(model_str=text)

    def margins(self, features: Floats) -> Floats:
        return np.asarray(self._booster.predict(features, raw_score=True), np.float32)

    @classmethod
    def grow(
        cls, people: Samples, others: Samples, trees: int, settings: Settings, seed: int
    ) -> "Forest":
        library, samples = lightgbm(), Samples.joined([people, others])
        parameters = {
            "objective": "binary",
            "max_depth": settings["forest.depth"],
            "num_leaves": 2 ** settings["forest.depth"],
            "learning_rate": settings["forest.rate"],
            "feature_fraction": settings["forest.feature_share"],
            "max_bin": _BINS,
            "enable_bundle": False,  # the features are dense
            "lambda_l2": 1.0,  # where the RPN is sure, a leaf's curvature is nearly 0
            "seed": seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        labels = np.arange(len(samples)) < len(people)
        data = library.Dataset(
            samples.features, labels, init_score=samples.margins, params=parameters
        )
        return cls(library.train(parameters, data, num_boost_round=trees).model_to_string())
