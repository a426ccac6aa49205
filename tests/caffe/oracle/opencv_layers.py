"""Runs under OpenCV 4, for record_layers.py: opencv_layers.py QUESTIONS ANSWERS."""

import sys
from pathlib import Path

import cv2
import numpy as np

questions, answers = map(Path, sys.argv[1:])
for path in sorted(questions.glob("*.npz")):
    given = dict(np.load(path))
    net = cv2.dnn.readNetFromCaffe(
        *(str(path.with_suffix(s)) for s in (".prototxt", ".caffemodel"))
    )
    for name in sorted(key for key in given if key.startswith("x")):
        net.setInput(given[name], name)
    tops = {f"y{i}": top for i, top in enumerate(net.forwardAndRetrieve(["example"])[0])}
    np.savez_compressed(answers / path.name, **given, **tops)
