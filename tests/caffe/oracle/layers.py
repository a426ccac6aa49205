"""Runs under real pycaffe (Python 3.6), for record_layers.py: layers.py QUESTIONS ANSWERS."""

import sys
from pathlib import Path

import caffe
import numpy as np


def with_gradients(prototxt):
    """Some layers abort under force_backward: a loss weight and a learnt 0 ask in its place."""
    *inputs, layer = prototxt.splitlines()
    if not any(
        f'"{kind}"' in layer for kind in ("BatchReindex", "Embed", "Filter", "InfogainLoss")
    ):
        return "force_backward: true\n" + prototxt
    bias = 'layer { name: "bias" type: "Bias" bottom: "x0" top: "x0" }' * ("Embed" not in layer)
    return "\n".join([*inputs, bias, layer[:-1] + "loss_weight: 1 " * layer.count("top:") + "}"])


def answer(given, scratch):
    scratch.write_text(with_gradients(str(given["prototxt"])))
    net = caffe.Net(str(scratch), caffe.TRAIN if given["training"] else caffe.TEST)
    blobs = net.params.get("example", [])
    for name in net.inputs:
        net.blobs[name].data[...] = given[name]
    for index, blob in enumerate(blobs):
        blob.data[...] = given[f"blob{index}"]
    net.forward()
    tops = net.top_names["example"]
    found = {top: net.blobs[top].data.copy() for top in tops}
    found.update({f"after{index}": blob.data.copy() for index, blob in enumerate(blobs)})
    if len(given["differentiable"]) or blobs:
        for top in tops:
            net.blobs[top].diff[...] = given.get(f"d{top}", 0)
        net.backward()
        found.update({f"d{name}": net.blobs[name].diff.copy() for name in given["differentiable"]})
        found.update({f"dblob{index}": blob.diff.copy() for index, blob in enumerate(blobs)})
    return found


questions, answers = map(Path, sys.argv[1:])
for path in questions.glob("*.npz"):
    arrays = dict(np.load(path))
    for example in sorted({key.split("/")[0] for key in arrays}):
        own = {k.split("/")[1]: v for k, v in arrays.items() if k.startswith(example + "/")}
        for key, value in answer(own, questions / "net.prototxt").items():
            arrays[f"{example}/{key}"] = value
    np.savez_compressed(answers / path.name, **arrays)
