"""Figures as people read them, in the terminal and in the report."""

from collections.abc import Mapping
from typing import Any


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def numeric_scores(scores: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if isinstance(value, int | float)}


def score_line(scores: Mapping[str, Any]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in numeric_scores(scores).items())
