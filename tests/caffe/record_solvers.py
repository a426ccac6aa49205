"""Record ten steps of real Caffe for each solver case.

Usage: CAFFE_BIN=DIR python -m tests.caffe.record_solvers
"""

import json
import re
import shutil
import tempfile
from pathlib import Path

from tests.caffe.solver_cases import CASES, RECORDED, RESUMED, write_case
from tests.support.caffe import run_caffe

SAVE_START = "import caffe; caffe.get_solver('SGD.prototxt').net.save('start.caffemodel')"


def main():
    logs = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_case(folder, "SGD")
        run_caffe("python", "-c", SAVE_START, cwd=folder)
        kept = ["start.caffemodel"]
        for name in CASES:
            solver = write_case(folder, name).name
            log = run_caffe("caffe", "train", "-solver", solver, "-weights", kept[0], cwd=folder)
            logs[name] = {
                "loss": [float(x) for x in re.findall(r"iters\), loss = (\S+)", log)],
                "rate": [float(x) for x in re.findall(r", lr = (\S+)", log)],
            }
            kept.append(f"{name}_iter_10.caffemodel")
        kept += [
            f"{n}_iter_5.{suffix}" for n in RESUMED for suffix in ("caffemodel", "solverstate")
        ]
        for file in kept:
            shutil.copy(folder / file, RECORDED)
    lines = [f" {json.dumps(name)}: {json.dumps(log)}" for name, log in logs.items()]
    (RECORDED / "logs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
