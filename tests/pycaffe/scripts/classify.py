"""Classify pictures: by hand with a Transformer, with Classifier, and with Detector."""

import sys

import caffe
import numpy as np
from PIL import Image

from showing import failure, noise, set_weights, show, write

DEPLOY = write(
    "deploy.prototxt",
    """
    input: "data" input_dim: 4 input_dim: 3 input_dim: 8 input_dim: 8
    layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
            convolution_param { num_output: 3 kernel_size: 3 } }
    layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
    layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
            pooling_param { pool: MAX kernel_size: 3 stride: 2 } }
    layer { name: "drop" type: "Dropout" bottom: "pool" top: "pool" }
    layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
            inner_product_param { num_output: 5 } }
    layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
    """,
)
caffe.set_mode_cpu()
net = caffe.Net(DEPLOY, caffe.TEST)
set_weights(net)
net.save("net.caffemodel")
pixels = (noise(1, 21, 30, 4) * 127 + 128).astype(np.uint8)
Image.fromarray(pixels[..., :3]).save("colour.png")
Image.fromarray(pixels[:5, :6, 0]).save("grey.png")
Image.fromarray(pixels[:3, :4]).save("alpha.png")

image = caffe.io.load_image("colour.png")
show("loaded", [image.shape, str(image.dtype), image[2, :3]])
show("as grey", caffe.io.load_image("colour.png", color=False)[:2, :3])
show("grey", [caffe.io.load_image("grey.png", color)[0] for color in (True, False)])
show("alpha", caffe.io.load_image("alpha.png")[0])
show("no image", failure(caffe.io.load_image, "absent.png"))
for order in (0, 1, 3):
    show("smaller", caffe.io.resize_image(image, (4, 8), order))
    show("larger", caffe.io.resize_image(image[:3, :4, :1], (7, 8), order))
show("two channels", caffe.io.resize_image(noise(2, 4, 5, 2), (6, 3)))
show("plain", [caffe.io.resize(pixels[:3, :4, 0], (7, 8)), caffe.io.resize(image, (2, 3, 3))])
show("flat", caffe.io.resize_image(np.full((3, 3, 3), 0.5), (2, 2)))
show("crops", caffe.io.oversample([image[:5, :6, :1], image[5:10, :6, :1]], (2, 3)))

net = caffe.Net(DEPLOY, "net.caffemodel", caffe.TEST)
mean = np.array([0.4, 0.8, 1.2])
transformer = caffe.io.Transformer({"data": net.blobs["data"].data.shape})
transformer.set_transpose("data", (2, 0, 1))
transformer.set_mean("data", mean)
transformer.set_raw_scale("data", 3)
transformer.set_channel_swap("data", (2, 1, 0))
transformer.set_input_scale("data", 2)
net.blobs["data"].reshape(1, 3, 8, 8)
net.blobs["data"].data[...] = transformer.preprocess("data", image)
show("prob", net.forward())
show("back to a picture", transformer.deprocess("data", net.blobs["data"].data)[:2])
show("blobs", [(name, blob.data.shape) for name, blob in net.blobs.items()])
show("params", [(name, [tuple(b.shape) for b in bs]) for name, bs in net.params.items()])
show("sizes", [(b.num, b.channels, b.height, b.width, b.count) for b in net.blobs.values()])
show("not a batch", failure(net.forward, data=noise(3, 2, 3, 8, 8)))
show("not an input", failure(net.forward, picture=noise(3, 1, 3, 8, 8)))
show("no such layer", failure(net.forward, end="fc9"))
show("no such file", failure(caffe.Net, "absent.prototxt", caffe.TEST))

net = caffe.Net(DEPLOY, caffe.TEST, weights="net.caffemodel")
found = net.forward_all(data=noise(4, 6, 3, 8, 8), blobs=["fc"])
show("in batches", [found["prob"], found["fc"]])

settings = {"mean": mean, "raw_scale": 3, "channel_swap": (2, 1, 0)}
classifier = caffe.Classifier(DEPLOY, "net.caffemodel", image_dims=(11, 13), **settings)
pair = [image, image[::-1]]
if sys.version_info[:2] == (3, 6):  # real pycaffe 1.0, whose own averaging needs Python 2
    crops = caffe.io.oversample([caffe.io.resize_image(x, (11, 13)) for x in pair], (8, 8))
    batch = np.array([classifier.transformer.preprocess("data", crop) for crop in crops])
    show("ten crops", classifier.forward_all(data=batch)["prob"].reshape(2, 10, 5).mean(1))
else:
    show("ten crops", classifier.predict(pair))
show("centre", classifier.predict([image], oversample=False))
detector = caffe.Detector(DEPLOY, "net.caffemodel", **settings)
for found in detector.detect_windows([("colour.png", [(0, 0, 9, 12), (5, 9, 20, 30)])]):
    show("window", [found["filename"], found["window"], found["prediction"]])
