"""Edit weights and blobs in place, run parts of a net both ways, and share and save weights."""

import caffe
import numpy as np
from caffe.proto import caffe_pb2

from showing import noise, set_weights, show, write

LAYERS = """
    layer { name: "in" type: "Input" top: "data" top: "label" top: "spare"
            input_param { shape { dim: [2, 2, 4, 4] } shape { dim: 2 } shape { dim: 2 } } }
    layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
            convolution_param { num_output: 2 kernel_size: 3 pad: 1 } }
    layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
    layer { name: "sum" type: "Eltwise" bottom: "conv" bottom: "data" top: "sum" }
    layer { name: "left" type: "InnerProduct" bottom: "sum" top: "left" loss_weight: 0.25
            param { name: "w" } inner_product_param { num_output: 3 } }
    layer { name: "right" type: "InnerProduct" bottom: "conv" top: "right"
            param { name: "w" } inner_product_param { num_output: 3 } }
    layer { name: "both" type: "Eltwise" bottom: "left" bottom: "right" top: "both" }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "both" bottom: "label" top: "loss"
            loss_weight: 2 }
    layer { name: "extra" type: "ReLU" bottom: "both" top: "extra" include { stage: "extra" } }
    layer { name: "deep" type: "ReLU" bottom: "both" top: "deep" include { min_level: 2 } }
"""


def diffs(net):
    return [(name, blob.diff) for name, blob in net.blobs.items()] + [
        (name, [blob.diff for blob in blobs]) for name, blobs in net.params.items()
    ]


net = caffe.Net(write("net.prototxt", LAYERS), caffe.TRAIN)
show("layers", [(name, layer.type) for name, layer in zip(net._layer_names, net.layers)])
show("wiring", [list(x.items()) for x in (net.bottom_names, net.top_names, net.blob_loss_weights)])
show("ends", [net.inputs, net.outputs, len(net.layer_dict["conv"].blobs)])
show("staged", caffe.Net("net.prototxt", caffe.TEST, stages=["extra"], level=2).outputs)

set_weights(net)
weights, data, loss = net.params["conv"][0].data, net.blobs["data"].data, net.blobs["loss"].data
show("layout", [weights.flags.c_contiguous, weights.flags.writeable, str(weights.dtype)])
data[...] = noise(9, 2, 2, 4, 4)
net.blobs["label"].data[...] = [2, 0]
net.forward()
show("a view from before the pass", loss)
weights[0] *= -1
weights.reshape(-1)[-3:] = 1
net.params["left"][0].data[1] = 0
show("shared", net.params["right"][0].data[1])
net.forward()
show("after edits", loss)
for _ in range(2):
    net.backward()
    show("diffs, of which the params' add up", diffs(net))
kept = net.params["conv"][1].diff
net.clear_param_diffs()
show("cleared", kept)

net.blobs["conv"].data[:, 0] = 1
show("from the middle", net.forward(start="sum", end="both", blobs=["right"])["right"])
data *= 2
show("past a split", net.forward(start="conv", end="sum"))

forced = caffe.Net(write("forced.prototxt", "force_backward: true" + LAYERS), caffe.TEST)
forced.share_with(net)
weights += 0.1
forced.forward(data=noise(8, 2, 2, 4, 4), label=np.array([1, 1]), spare=np.zeros(2))
show("to the input", forced.backward(diffs=["both"])["data"])
forced.blobs["conv"].diff[...] = forced.blobs["conv"].data
show("as in DeepDream", forced.backward(start="relu", end="conv"))

net.blobs["data"].reshape(1, 2, 4, 4)
net.blobs["label"].reshape(1)
net.reshape()
show("reshaped", [blob.data.shape for blob in net.blobs.values()])
data[0, 0] = 3
show("an old view of a smaller blob", net.forward(end="both"))
net.blobs["data"].reshape(3, 2, 4, 4)
show("a larger blob starts at zero", net.blobs["data"].data.any())

net.save("net.caffemodel")
stored = caffe_pb2.NetParameter()
with open("net.caffemodel", "rb") as file:
    stored.ParseFromString(file.read())
show("stored", [caffe.io.blobproto_to_array(b) for x in stored.layer for b in x.blobs][:2])
renamed = caffe.Net(write("renamed.prototxt", LAYERS.replace('name: "conv"', 'name: "c"')), 1)
bias = renamed.params["left"][1].data
renamed.copy_from("net.caffemodel")
show("loaded by name", [bias, renamed.params["c"][1].data])
net.save_hdf5("net.h5")
again = caffe.Net("net.prototxt", caffe.TEST)
again.load_hdf5("net.h5")
show("through HDF5", [blob.data for blob in again.params["right"]])

plain = caffe.Net(
    write(
        "plain.prototxt",
        """force_backward: true input: "x" input_shape { dim: 2 dim: 3 }
        layer { name: "y" type: "InnerProduct" bottom: "x" top: "y"
                param { lr_mult: 0 } inner_product_param { num_output: 2 } }""",
    ),
    caffe.TEST,
)
set_weights(plain)
order = []
plain.before_forward(order.append)
plain.after_backward(order.append)
show("both ways", plain.forward_backward_all(x=noise(1, 3, 3), y=noise(2, 3, 2)))
show("forced through a frozen blob", plain.params["y"][0].diff)
show("hooks", order)
