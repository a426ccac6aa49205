"""`cv2.dnn` as OpenCV 4 had it, for the Caffe and Darknet models that OpenCV 5 no longer reads.

What OpenCV still has, such as blobFromImage, NMSBoxes and the constants, is passed on from it.
"""

from typing import Any

from cv2 import dnn as _opencv

from darkroast.dnn.models import ClassificationModel, DetectionModel, Model
from darkroast.dnn.net import Net
from darkroast.dnn.reading import readNet, readNetFromCaffe, readNetFromDarknet

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Model",
    "Net",
    "readNet",
    "readNetFromCaffe",
    "readNetFromDarknet",
]


def __getattr__(name: str) -> Any:
    return getattr(_opencv, name)
