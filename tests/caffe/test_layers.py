"""Every registered layer's examples: against real Caffe, finite differences and a round trip."""

from pathlib import Path

import numpy as np
import pytest
import torch

import darkroast
from darkroast.caffe.examples import example_nets
from darkroast.caffe.layer import LAYERS, FedLayer
from darkroast.caffe.layers.python import Python
from darkroast.caffe.weights import caffemodel_of
from darkroast.graph.devices import faithful_arithmetic
from tests.support.caffe import assert_agrees

RECORDED = Path(__file__).parent / "recorded" / "layers"
EXAMPLES = list(example_nets())
REPEATABLE = [each for each in EXAMPLES if not each.example.random]


def each_of(examples):
    return pytest.mark.parametrize("example", examples, ids=[each.name for each in examples])


def recorded(example):
    with np.load(RECORDED / f"{example.kind}.npz") as arrays:
        prefix = f"{example.name}/"
        found = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
    assert str(found.get("prototxt")) == example.prototxt, "run record_layers.py again"
    return found


def test_every_layer_that_computes_has_an_example():
    assert not [
        k
        for k, cls in LAYERS.items()
        if not cls.examples and not issubclass(cls, FedLayer | Python)
    ]


@each_of(REPEATABLE)
def test_agrees_with_caffe(example, device):
    caffe = recorded(example)
    network = example.build_net().network.to(device)
    blobs = network.nodes[-1].layer.blobs
    for index, blob in enumerate(blobs):
        blob.detach().copy_(torch.from_numpy(caffe[f"blob{index}"]))
    feed = {
        name: torch.tensor(caffe[name], device=device, requires_grad=values.differentiable)
        for name, values in example.bottoms.items()
    }
    with faithful_arithmetic(device):
        tops = network(feed)
        driven = [name for name, top in tops.items() if top.requires_grad and f"d{name}" in caffe]
        torch.autograd.backward(
            [tops[name] for name in driven],
            [torch.tensor(caffe[f"d{name}"], device=device) for name in driven],
        )
    for name, top in tops.items():
        assert_agrees(top, caffe[name], name)
    for index, blob in enumerate(blobs):
        assert_agrees(blob, caffe[f"after{index}"], f"blob {index} after the pass")
        if blob.requires_grad:
            assert_agrees(blob.grad, caffe[f"dblob{index}"], f"gradient of blob {index}")
    for name in caffe["differentiable"]:
        assert_agrees(feed[name].grad, caffe[f"d{name}"], f"gradient of {name}")


@each_of(EXAMPLES)
def test_inferred_shapes_are_the_real_ones_and_bottoms_stay_whole(example):
    built = example.build()
    before = {name: tensor.clone() for name, tensor in built.feed.items()}
    shapes = built.network.blob_shapes()
    tops = built.network(built.feed)
    assert {name: top.shape for name, top in tops.items()} == {name: shapes[name] for name in tops}
    assert all(torch.equal(before[name], tensor) for name, tensor in built.feed.items())


@each_of(
    [
        e
        for e in REPEATABLE
        if e.example.true_gradient and any(v.differentiable for v in e.bottoms.values())
    ]
)
def test_gradient_matches_finite_differences(example):
    built = example.build()
    network = built.network.double()
    feed = {name: tensor.double() for name, tensor in built.feed.items()}

    def tops(*varied):
        return tuple(network(feed | dict(zip(built.differentiable, varied, strict=True))).values())

    varied = [feed[name].requires_grad_() for name in built.differentiable]
    assert torch.autograd.gradcheck(tops, varied, fast_mode=True)


@each_of([each for each in EXAMPLES if each.build_net().params])
def test_blobs_survive_a_caffemodel(example, tmp_path):
    net = example.build_net()
    (tmp_path / "net.prototxt").write_text(example.prototxt)
    with (tmp_path / "net.caffemodel").open("wb") as stream:
        caffemodel_of(net).write(stream)
    model = darkroast.load(tmp_path / "net.prototxt", tmp_path / "net.caffemodel")
    pairs = zip(model.parameters(), net.network.parameters(), strict=True)
    assert all(torch.equal(ours, saved) for ours, saved in pairs)
