"""Record what the scripts print under real pycaffe: CAFFE_BIN=... python -m tests.pycaffe.record"""

import tempfile
from pathlib import Path

from tests.support.caffe import run_caffe

HERE = Path(__file__).parent
SCRIPTS = ("classify", "surgery", "solve", "specify", "python_layers")

if __name__ == "__main__":
    for name in SCRIPTS:
        with tempfile.TemporaryDirectory() as folder:
            printed = run_caffe("python", "-B", HERE / "scripts" / f"{name}.py", cwd=folder)
        lines = [line for line in printed.splitlines(keepends=True) if line.startswith('["')]
        (HERE / "recorded" / f"{name}.jsonl").write_text("".join(lines))
