"""A usual OpenCV YOLO script: yolo.py CFG WEIGHTS IMAGE...

For OpenCV 4, its import of `dnn` was `from cv2 import dnn`. Nothing else has changed.
"""

import sys

import cv2
import numpy as np

from darkroast import dnn

cfg, weights, *images = sys.argv[1:]
net = dnn.readNetFromDarknet(cfg, weights)
net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
net.setPreferableTarget(dnn.DNN_TARGET_CPU)
layer_names = net.getLayerNames()
output_layers = [layer_names[i - 1] for i in net.getUnconnectedOutLayers()]

for path in images:
    image = cv2.imread(path)
    height, width = image.shape[:2]
    net.setInput(dnn.blobFromImage(image, 1 / 255, (320, 320), swapRB=True, crop=False))
    boxes, confidences, class_ids = [], [], []
    for output in net.forward(output_layers):
        for detection in output:
            class_id = np.argmax(detection[5:])
            confidence = detection[5 + class_id]
            if confidence > 0.5:
                x, y, w, h = detection[:4] * np.array([width, height, width, height])
                boxes.append([int(x - w / 2), int(y - h / 2), int(w), int(h)])
                confidences.append(float(confidence))
                class_ids.append(class_id)
    for i in dnn.NMSBoxes(boxes, confidences, 0.5, 0.4):
        print(path, class_ids[i], f"{confidences[i]:.4f}", *boxes[i])
