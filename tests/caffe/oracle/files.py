"""Runs under real pycaffe (Python 3.6) in recorded/files, for record_files.py."""

import os

import caffe
import h5py
import numpy as np
from caffe.proto import caffe_pb2

rng = np.random.RandomState(0)
found = {"data": rng.uniform(-1, 1, (2, 3, 9, 9)).astype(np.float32)}


def save_with_old_layers(net, name):
    """Caffe 1.0 reads V0 and V1 weights, but no longer writes them."""
    stored = caffe_pb2.NetParameter()
    for layer, blobs in net.params.items():
        old = stored.layers.add().layer if name == "v0" else stored.layers.add()
        old.name = layer
        for blob in blobs:
            values = blob.data.reshape((1,) * (4 - blob.data.ndim) + blob.data.shape)
            sizes = dict(zip(("num", "channels", "height", "width"), values.shape))  # noqa: B905
            old.blobs.add(data=values.ravel().tolist(), **sizes)
    with open(name + ".caffemodel", "wb") as stream:  # noqa: PTH123
        stream.write(stored.SerializeToString())


for name in ("v0", "v1", "dilated", "lstm"):
    net = caffe.Net(name + ".prototxt", caffe.TEST)
    for blobs in net.params.values():
        for blob in blobs:
            blob.data[...] = rng.uniform(-0.3, 0.3, blob.data.shape)
    if name in ("v0", "v1"):
        save_with_old_layers(net, name)
    else:
        net.save(name + ".caffemodel")
    if name == "v1":
        net.save_hdf5("v1.h5")
    net = caffe.Net(name + ".prototxt", caffe.TEST, weights=name + ".caffemodel")
    found[name] = net.forward(data=found["data"])["out"].copy()
    found[name + " again"] = net.forward(data=found["data"])["out"].copy()

net = caffe.Net("windows.prototxt", caffe.TRAIN)
found.update({top: values.copy() for top, values in net.forward().items()})

for number, count in enumerate((5, 6)):
    with h5py.File(f"rows{number}.h5", "w") as file:
        file["x"], file["label"] = rng.uniform(-1, 1, (count, 2, 3)), rng.randint(0, 3, count)
caffe.get_solver("rows_solver.prototxt").solve()
os.remove("rows_iter_6.solverstate.h5")  # noqa: PTH107
np.savez_compressed("found.npz", **found)
