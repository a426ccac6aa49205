"""A usual OpenCV SSD script: ssd.py PROTOTXT CAFFEMODEL IMAGE...

For OpenCV 4, its import of `dnn` was `from cv2 import dnn`. Nothing else has changed.
"""

import sys

import cv2
import numpy as np

from darkroast import dnn

prototxt, caffemodel, *images = sys.argv[1:]
net = dnn.readNetFromCaffe(prototxt, caffemodel)

for path in images:
    image = cv2.imread(path)
    height, width = image.shape[:2]
    net.setInput(dnn.blobFromImage(cv2.resize(image, (300, 300)), 1.0, (300, 300), (104, 117, 123)))
    detections = net.forward()
    for i in range(detections.shape[2]):
        confidence = detections[0, 0, i, 2]
        if confidence > 0.5:
            box = detections[0, 0, i, 3:7] * np.array([width, height, width, height])
            print(path, int(detections[0, 0, i, 1]), f"{confidence:.4f}", *box.astype(int))
