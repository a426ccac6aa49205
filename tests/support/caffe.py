"""Real Caffe as an oracle: $CAFFE_BIN is the folder of `caffe` and of a python with pycaffe."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

CAFFE_BIN = Path(os.environ.get("CAFFE_BIN", "/nonexistent"))

needs_caffe = pytest.mark.skipif(
    not (CAFFE_BIN / "caffe").exists(), reason="needs real Caffe: set CAFFE_BIN"
)


def run_caffe(program, *arguments, cwd=None):
    """Run one of Caffe's programs, and return its log."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [CAFFE_BIN / program, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout + done.stderr


def assert_agrees(ours, theirs, what="", tolerance=1e-4):
    """Equal in shape, and in value to `tolerance` of the reference's largest value."""
    ours = ours.detach().cpu().numpy() if hasattr(ours, "detach") else np.asarray(ours)
    assert ours.shape == theirs.shape, what
    scale = max(float(np.abs(theirs).max(initial=0)), 1e-6)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=what)
