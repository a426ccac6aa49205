"""Small files for `check`, and ways to read its report."""

import json

import numpy as np

from darkroast.formats.caffe.blobs import write_binaryproto
from darkroast.model import load
from tests.support.commands import darkroast

LOSS = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }'


def check(*arguments):
    done = darkroast("check", *arguments, "--json", "--workers", 0, "--device", "cpu")
    report = json.loads(done.stdout or f'"{done.stderr}"')
    assert done.status == (0 if report["ok"] else 1)
    return report


def problems(report, severity):
    return [problem for problem in report["problems"] if problem["severity"] == severity]


def found(report, severity, *words):
    """Return the first problem of that severity whose message and fix hold all the words."""
    for problem in problems(report, severity):
        if all(str(word) in f"{problem['message']} {problem['fix']}" for word in words):
            return problem
    raise AssertionError(f"no {severity} with {words} among {report['problems']}")


def write(path, *lines):
    """Each argument is one line."""
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def layer(name, kind, bottoms="", settings=""):
    wires = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}" {wires} top: "{name}" {settings} }}'


def given(name, *shape):
    return layer(name, "Input", "", f"input_param {{ shape {{ dim: {list(shape)} }} }}")


def conv(name, bottom, outputs, settings="kernel_size: 3"):
    block = f'num_output: {outputs} {settings} weight_filler {{ type: "xavier" }}'
    return layer(name, "Convolution", bottom, f"convolution_param {{ {block} }}")


def dense(name, bottom, outputs):
    block = f'num_output: {outputs} weight_filler {{ type: "xavier" }}'
    return layer(name, "InnerProduct", bottom, f"inner_product_param {{ {block} }}")


def stored(source="db", batch=2, settings=""):
    block = f'data_param {{ source: "{source}" batch_size: {batch} }}'
    return f'layer {{ name: "data" type: "Data" top: "data" top: "label" {block} {settings} }}'


def solver(folder, *lines):
    usual = ('net: "net.prototxt"', "base_lr: 0.01", 'lr_policy: "fixed"', "max_iter: 2")
    return write(folder / "solver.prototxt", *usual, *lines)


def weights_of(folder, *layers):
    path = folder / "trained.caffemodel"
    load(write(folder / "trained.prototxt", *layers)).save(path)
    return path


def mean_file(folder, *shape):
    write_binaryproto(folder / "mean.binaryproto", np.zeros(shape, np.float32))
    return folder / "mean.binaryproto"
