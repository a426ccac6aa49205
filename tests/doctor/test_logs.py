"""`darkroast doctor --log`. The lines are worded as in Caffe's and Darknet's sources."""

import subprocess

import pytest

from tests.support.caffe import CAFFE_BIN, needs_caffe
from tests.support.commands import darkroast

HEALTHY = """\
I0412 10:00:00.000000  1234 caffe.cpp:218] Using GPUs 0
I0412 10:00:01.000000  1234 blocking_queue.cpp:49] Waiting for data
I0412 10:00:02.000000  1234 solver.cpp:218] Iteration 100 (12.5 iter/s, 8s/100 iters), loss = 2.30
Region 82 Avg IOU: -nan, Class: -nan, Obj: -nan, No Obj: 0.4, .5R: -nan, .75R: -nan,  count: 0
v3 (iou loss) Region 30 Avg (IOU: -nan), count: 0, class_loss = 1.5, iou_loss = -nan
 12: 310.5, 315.2 avg loss, 0.000001 rate, 3.1 seconds, 768 images
"""
GLOG = "F0412 10:00:03.000000  1234 file.cpp:71] "
CUDA = GLOG + "Check failed: error == cudaSuccess "
ENDING = "\n*** Check failure stack trace: ***\nAborted (core dumped)\n"

LOGS = [
    (CUDA + "(8 vs. 0)  invalid device function", "without kernels for this GPU"),
    (CUDA + "(209 vs. 0)  no kernel image is available for execution", "without kernels"),
    (CUDA + "(4 vs. 0)  unspecified launch failure", "kernel faulted"),
    (CUDA + "(719 vs. 0)  unspecified launch failure", "kernel faulted"),
    (CUDA + "(4 vs. 0)  driver shutting down", "does not know failed: error == cudaSuccess (4"),
    (CUDA + "(2 vs. 0)  out of memory", "GPU ran out of memory"),
    (CUDA + "(10 vs. 0)  invalid device ordinal", "no GPU of the number"),
    (CUDA + "(30 vs. 0)  unknown error", "bad state"),
    (CUDA + "(35 vs. 0)  CUDA driver version is insufficient for CUDA runtime version", "too old"),
    (" cuDNN Error: CUDNN_STATUS_BAD_PARAM", "cuDNN"),
    ("CUDA Error: out of memory\nSegmentation fault", "GPU ran out of memory"),
    (
        'Error parsing text-format caffe.NetParameter: 392:21: Message type "caffe.LayerParameter" '
        f'has no field named "roi_pooling_param".\n{GLOG}Check failed: ReadProtoFromTextFile('
        "param_file, param) Failed to parse NetParameter file: test.prototxt",
        "the field 'roi_pooling_param'",
    ),
    (GLOG + "Failed to parse NetParameter file: pose.caffemodel", "'pose.caffemodel' could not"),
    (GLOG + "(0 vs. 1) Unknown layer type: Python (known types: AbsVal)", "WITH_PYTHON_LAYER"),
    (
        GLOG + "Cannot copy param 0 weights from layer 'conf'; shape mismatch.  Source param shape "
        "is 63 256 3 3 (145152); target param shape is 6 256 3 3 (13824). To learn this layer's",
        "'conf' have the shape 63 256 3 3, but the net needs 6 256 3 3",
    ),
    (GLOG + "Check failed: datum_height == data_mean_.height() (760 vs. 256)", "760 against 256"),
    (GLOG + "Check failed: mdb_status == 0 (2 vs. 0) No such file or directory", "not where"),
    (GLOG + "Check failed: mdb_status == 0 (-30792 vs. 0) MDB_MAP_FULL: Environment", "outgrew"),
    (
        f"E0412 io.cpp:173] Could not decode datum \n{GLOG}Check failed: img_height >= crop_size "
        "(0 vs. 227)",
        "image in the database is damaged",
    ),
    (GLOG + "Check failed: datum_width >= crop_size (200 vs. 227)", "200, under the crop size"),
    ("E0412 io.cpp:80] Could not open or find file a.jpg 24\n" * 3, "'a.jpg 24' could not be read"),
    ("I0412 solver.cpp:218] Iteration 20, loss = 87.3365", "diverged"),
    (GLOG + "Check failed: a <= b (0 vs. -1.19209e-07)", "crop sampler"),
    ('Cannot load image "data/a.jpg\r"', "'data/a.jpg' could not be read"),
    ("First section must be [net] or [network]: No error", "CRLF"),
    ("Error: l.outputs == params.inputs \nfilters= in the [convolutional]-layer", "(2 lines)"),
    (" Wrong annotation: class_id = 3. But class_id should be [from 0 to 2]", "the class 3"),
    (" Wrong annotation: x = 0, y = 0, < 0 or > 1, file: a.txt", "not pixels"),
    ("Couldn't open file: backup/yolo_last.weights", "backup folder is missing"),
    (" 88: -nan, -nan avg loss, 0.001 rate, 3.1 seconds, 768 images", "diverged"),
    ("train.sh: line 3:  4242 Killed   caffe train -solver solver.prototxt", "want of memory"),
]


def explained(tmp_path, text, encoding="utf-8"):
    (tmp_path / "train.log").write_bytes(text.encode(encoding))
    return darkroast("doctor", "--log", tmp_path / "train.log", "--json").json()["problems"]


@pytest.mark.parametrize(("lines", "cause"), LOGS)
def test_the_cause_is_named_once_at_its_line(tmp_path, lines, cause):
    (problem,) = explained(tmp_path, HEALTHY + lines + ENDING)
    assert cause in problem["message"]
    assert problem["line"] == HEALTHY.count("\n") + 1
    assert problem["fix"]


def test_a_healthy_log_shows_nothing(tmp_path):
    assert explained(tmp_path, HEALTHY) == []


def test_a_log_that_powershell_saved(tmp_path):
    (problem,) = explained(tmp_path, "CUDA Error: out of memory\r\n", "utf-16")
    assert "out of memory" in problem["message"]


@needs_caffe
@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ('type: "ReLU" bottom: "absent" top: "y"', "no layer makes the blob 'absent'"),
        ('type: "PriorBox" top: "y"', "type 'PriorBox' is misspelt, or belongs to another fork"),
        ('type: "ROIPooling" roi_pooling_param {}', "the field 'roi_pooling_param'"),
        (
            'type: "Data" top: "y" data_param { source: "absent" backend: LMDB }',
            "LMDB is not where",
        ),
    ],
)
def test_real_caffes_own_crashes(tmp_path, layer, cause):
    (tmp_path / "net.prototxt").write_text(f'layer {{ name: "x" {layer} }}')
    command = [CAFFE_BIN / "caffe", "time", "-model", "net.prototxt"]
    crash = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (problem,) = explained(tmp_path, crash.stderr)
    assert cause in problem["message"]
