"""Python layers, as users write them."""

import caffe
import numpy as np

from showing import noise


class Batches(caffe.Layer):
    """Loads in `reshape`, as FCN's data layers do, and its batches differ in size."""

    def setup(self, bottom, top):
        self.seed = int(self.param_str) + 100 * self.phase
        top[2].reshape(1)
        top[2].data[...] = 7

    def reshape(self, bottom, top):
        self.seed += 1
        self.batch = noise(self.seed, 2 + self.seed % 2, 3)
        top[0].reshape(*self.batch.shape)
        top[1].reshape(len(self.batch), 2)

    def forward(self, bottom, top):
        top[0].data[...] = self.batch
        top[1].data[...] = self.batch[:, :2] ** 2


class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(bottom[0].channels)
        self.blobs[0].data[...] = 1.5

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum(0)
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * self.blobs[0].data


class Squash(caffe.Layer):
    """Works in place."""

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        np.tanh(bottom[0].data, out=top[0].data)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] *= 1 - top[0].data ** 2


class Distance(caffe.Layer):
    def setup(self, bottom, top):
        self.share = 1 / (len(bottom) - 1)

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.error = bottom[0].data - bottom[1].data
        top[0].data[...] = np.sum(self.error**2) / bottom[0].num / 2

    def backward(self, top, propagate_down, bottom):
        self.asked = list(propagate_down)
        bottom[0].diff[...] = top[0].diff[0] * self.error / bottom[0].num
