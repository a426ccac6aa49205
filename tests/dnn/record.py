"""Record OpenCV 4's answers. Run it with a Python that has opencv-python-headless<5:

python tests/dnn/record.py ../shared
"""

import json
import sys
from pathlib import Path

import cases
import cv2
import numpy as np

assert cv2.__version__.startswith("4."), "this needs OpenCV 4"
shared = Path(sys.argv[1])
for name in [*cases.CFGS, *cases.PROTOTXTS]:
    np.savez_compressed(cases.RECORDED / f"{name}.npz", **cases.answers(cv2.dnn, name))
lines = [f'"opencv": "{cv2.__version__}"']
for name in cases.YOLO_MODELS + cases.SSD_MODELS:
    lines.append(f'"script {name}": {json.dumps(cases.script_rows("cv2", shared, name))}')
    lines.append(f'"wrapper {name}": {json.dumps(cases.wrapper_rows(cv2.dnn, shared, name))}')
(cases.RECORDED / "detections.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
