"""A network made ready to run: in ONNX Runtime as far as it goes, and from there on in torch."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from darkroast.errors import ExportError, import_extra
from darkroast.export import cache
from darkroast.export.graph import Graph
from darkroast.export.lowering import Freedom, Refused, lower
from darkroast.export.parts import divide, unique_blobs
from darkroast.export.rules import rule_for
from darkroast.export.runtime import Session, require_agreement
from darkroast.export.writing import onnx_bytes
from darkroast.graph.layer import Node, Shape
from darkroast.graph.network import Network
from darkroast.inference.engine import TorchEngine

Feed = Mapping[str, NDArray[Any]]


class Compiled:
    def __init__(
        self, network: Network, feed: Feed, outputs: Sequence[str], wanted: Freedom
    ) -> None:
        """A graph that is not in the cache is first checked against torch, on `feed`."""
        shapes = {name: array.shape for name, array in feed.items()}
        whole, results = unique_blobs(network, shapes, outputs)
        self._results = dict(zip(outputs, results, strict=True))
        self._head, tail, graph, self.freedom = _lower_most(whole, wanted)
        self._tail = TorchEngine(tail) if tail.nodes or set(results) & set(feed) else None
        self._axes = {name: graph.axis_names[name] for name in graph.inputs}
        self._session = _checked_session(graph, self._head, feed)

    def accepts(self, shapes: Mapping[str, Shape]) -> bool:
        return all(
            len(axes) == len(shapes[name])
            and all(isinstance(a, str) or a == n for a, n in zip(axes, shapes[name], strict=True))
            for name, axes in self._axes.items()
        )

    def __call__(self, feed: Feed) -> dict[str, Tensor]:
        arrays = self._session(feed)
        if self._tail is None:
            return {name: torch.from_numpy(arrays[own]) for name, own in self._results.items()}
        blobs = self._tail({**feed, **arrays}, None)
        return {name: blobs[own] for name, own in self._results.items()}


def _lower_most(whole: Network, wanted: Freedom) -> tuple[Network, Network, Graph, Freedom]:
    refused: set[Node] = set()

    def stays(node: Node) -> bool:
        rule = rule_for(node.layer)
        return rule is None or rule.decides or node in refused

    while True:
        head, tail = divide(whole, stays)
        if not head.outputs:
            first = f", '{tail.nodes[0].name}' ({tail.nodes[0].kind})," if tail.nodes else ""
            raise ExportError(f"its first layer{first} cannot run in ONNX Runtime")
        try:
            return head, tail, *lower(head, wanted)
        except Refused as refusal:
            refused.add(refusal.node)


def _checked_session(graph: Graph, head: Network, feed: Feed) -> Session:
    version = import_extra("onnxruntime", "onnx", "the fast engine").__version__
    key = hashlib.sha256(f"{graph.digest()} {version}".encode()).hexdigest()
    if (model := cache.fetch(key)) is not None:
        return Session(model)
    model = onnx_bytes(graph)
    session = Session(model)
    require_agreement(session(feed), TorchEngine(head)(feed, None))
    cache.store(key, model)
    return session
