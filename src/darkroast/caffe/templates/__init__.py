"""Generated classifiers. Each is a net that reads the blob `data` and ends in class scores.

The caller adds the data, loss and softmax layers. Only layers of Caffe 1.0 are used.
"""

from darkroast.caffe.templates.plain import ACTIVATIONS, convnet, mlp
from darkroast.caffe.templates.resnet import resnet18

__all__ = ["ACTIVATIONS", "convnet", "mlp", "resnet18"]
