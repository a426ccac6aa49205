"""`darkroast doctor`, with its real child processes."""

import json

import torch

from tests.support.commands import darkroast

FAULTY_LAYERS = """
import os
import threading

import torch

from darkroast.caffe.layer import LAYERS, CaffeLayer, Example


def add(name, forward):
    LAYERS.register(name)(type(name, (CaffeLayer,), {"examples": [Example()], "forward": forward}))


add("PlantedAbort", lambda self, x: os.abort())
add("PlantedGradient", lambda self, x: x * x.detach())
add("PlantedHang", lambda self, x: threading.Event().wait())
add("PlantedImprecision", lambda self, x: x * (1.01 if x.dtype == torch.float32 else 1))
add("PlantedRaise", lambda self, x: x.view(7, 7))
add("PlantedSound", lambda self, x: x * x)
"""


def test_every_layer_passes_on_every_device():
    report = darkroast("doctor", "--json").json()
    assert report["ok"]
    assert report["versions"]["torch"] == torch.__version__
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    assert [d["device"] for d in report["devices"] if d["device"] != "mps"] == ["cpu", *gpus]
    assert all(device["passed"] > 100 and not device["failed"] for device in report["devices"])


def test_faults_are_lines_in_the_report_and_the_rest_still_runs(tmp_path):
    path = tmp_path / "faulty.py"
    path.write_text(FAULTY_LAYERS)
    options = ["--layers", path, "--only", "planted", "--timeout", 5]
    done = darkroast("doctor", "--device", "cpu", "--device", "cuda:99", *options, "--json")
    assert done.status == 1
    planted = json.loads(done.stdout)
    cpu, missing = planted["devices"]
    assert (planted["ok"], cpu["passed"], len(cpu["failed"]), missing["ok"]) == (False, 1, 5, False)
    messages = "\n".join(problem["message"] for problem in planted["problems"])
    for expected in (
        "PlantedAbort-0: its test crashed (SIGABRT)",
        "PlantedGradient-0: the gradient of the input 'x0' is wrong",
        "PlantedHang-0: its test hung for 5 s",
        "PlantedImprecision-0: the output 'y0' differs from the CPU's in double precision by 1.00%",
        "PlantedRaise-0: it raised RuntimeError",
        "cuda:99 does not work",
    ):
        assert expected in messages


def test_a_probe_that_aborts_leaves_the_other_devices(tmp_path):
    (tmp_path / "abort.py").write_text(
        "import os\nfrom darkroast.graph import devices\ndevices.probe = lambda device: os.abort()"
    )
    options = ["--layers", tmp_path / "abort.py", "--only", "caffe Eltwise-0"]
    done = darkroast("doctor", "--device", "cuda", "--device", "cpu", *options)
    assert done.status == 1
    assert "error: cuda: the probe crashed (SIGABRT)" in done.stdout
    assert "1 layer tests passed, 0 failed" in done.stdout
