"""Step each solver on data fed by hand, from a list of images, and from memory."""

import os

import caffe
import numpy as np
from PIL import Image

from showing import noise, set_weights, show, write

BODY = """
    layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
            param { lr_mult: 2 decay_mult: 0.5 }
            convolution_param { num_output: 2 kernel_size: 2 bias_term: false } }
    layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "norm" }
    layer { name: "relu" type: "ReLU" bottom: "norm" top: "norm" }
    layer { name: "fc" type: "InnerProduct" bottom: "norm" top: "fc"
            param { lr_mult: 1 } param { lr_mult: 0 } inner_product_param { num_output: 3 } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
    layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
            include { phase: TEST } }
"""
SHAPES = "shape { dim: 4 dim: 3 dim: 3 dim: 3 } shape { dim: 4 }"


def start(make, data_layer, settings):
    write("net.prototxt", 'layer { name: "d" top: "data" top: "label" ' + data_layer + "}" + BODY)
    common = """net: "net.prototxt" base_lr: 0.05 lr_policy: "step" stepsize: 2 gamma: 0.5
        weight_decay: 0.01 max_iter: 6 snapshot_prefix: "run" """
    solver = make(write("solver.prototxt", common + settings))
    set_weights(solver.net)
    for blob in solver.net.params["norm"]:
        blob.data[...] = 0
    return solver


def feed(net, seed):
    net.blobs["data"].data[...] = noise(seed, 4, 3, 3, 3)
    net.blobs["label"].data[...] = [0, 1, 2, seed % 3]


def state(solver):
    net = solver.net
    conv = net.params["conv"][0]
    statistics = [blob.data for blob in net.params["norm"]]
    return [solver.iter, net.blobs["loss"].data, conv.data, conv.diff, statistics]


BY_HAND = 'type: "Input" input_param {' + SHAPES + "}"
for make, settings in (
    (caffe.SGDSolver, 'momentum: 0.9 type: "Adam" iter_size: 2 clip_gradients: 0.5'),
    (caffe.NesterovSolver, "momentum: 0.9"),
    (caffe.AdaGradSolver, ""),
    (caffe.RMSPropSolver, ""),
    (caffe.AdaDeltaSolver, "momentum: 0.9 delta: 0.001"),
    (caffe.AdamSolver, "momentum: 0.9"),
    (caffe.get_solver, 'momentum: 0.8 type: "Adam"'),
):
    solver = start(make, BY_HAND, settings)
    for seed in range(3):
        feed(solver.net, seed)
        solver.step(1)
    show(type(solver).__name__, state(solver))

solver.snapshot()
solver.step(2)
resumed = caffe.get_solver("solver.prototxt")
resumed.restore("run_iter_3.solverstate")
feed(resumed.net, 2)
resumed.step(2)
show("resumed", [state(solver), state(resumed)])

solver = start(caffe.SGDSolver, 'type: "DummyData" dummy_data_param {' + SHAPES + "}", "")
gradient = solver.net.params["conv"][0].diff
solver.add_callback(lambda: feed(solver.net, solver.iter), lambda: gradient[0].fill(1))
solver.step(2)
show("constant dummy data, and callbacks", state(solver))

for number in range(10):
    Image.fromarray((noise(number, 3, 3, 3) * 127 + 128).astype(np.uint8)).save("%d.png" % number)
write("list.txt", "".join("%d.png %d\n" % (number, number % 3) for number in range(10)))
solver = start(
    caffe.SGDSolver,
    """type: "ImageData" image_data_param { source: "list.txt" batch_size: 4 }
    transform_param { scale: 0.01 mean_value: 128 }""",
    "momentum: 0.9 test_iter: 2 test_interval: 3 display: 2 snapshot: 4",
)
test_net = solver.test_nets[0]
show("first batch", [solver.net.forward(), solver.net.blobs["label"].data])
solver.step(2)
show("stepped", [state(solver), test_net.blobs["label"].data])
show("the test net has the new weights", test_net.forward(start="conv")["loss"])
solver.solve()
show("solved", [state(solver), test_net.blobs["loss"].data, solver.param.max_iter])
show("files", sorted(name for name in os.listdir(".") if name.startswith("run_")))

sizes = "batch_size: 4 channels: 3 height: 3 width: 3"
solver = start(caffe.SGDSolver, 'type: "MemoryData" memory_data_param {' + sizes + "}", "")
samples = noise(5, 8, 3, 3, 3)
solver.net.set_input_arrays(samples, np.arange(8, dtype=np.float32) % 3)
solver.step(1)
samples[:4] *= -1
solver.step(2)
show("from memory", state(solver))
