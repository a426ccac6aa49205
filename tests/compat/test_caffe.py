"""Caffe's programs: their flags, and logs that its parsers read."""

import re
from pathlib import Path

import numpy as np
import pytest

from darkroast import evaluate, load
from darkroast.formats.caffe.blobs import read_binaryproto
from darkroast.formats.caffe.datum import decode_datum
from tests.support.caffe import needs_caffe, run_caffe
from tests.support.commands import darkroast
from tests.support.datasets import noise, noise_database, noise_list, stored_records

NET = """name: "Tiny"
layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.004 }
        data_param { source: "db" backend: LMDB batch_size: 4 } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
        loss_weight: 0.5 }
layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
        include { phase: TEST } }
layer { name: "staged" type: "Accuracy" bottom: "fc" bottom: "label" top: "staged"
        include { stage: "more" min_level: 1 } }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.01 lr_policy: "step" stepsize: 2 gamma: 0.5 momentum: 0.9
max_iter: 5 display: 2 test_iter: 2 test_interval: 5 snapshot: 2 snapshot_prefix: "out/run"
solver_mode: CPU"""
GLOG = re.compile(r"^[IW]\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.cpp:\d+\] (.*)$", re.MULTILINE)
NUMBER = re.compile(r"(?<== )[-+.e\d]+")
# What real Caffe 1.0 logs for these files, as the last test confirms where it is installed.
TRAINING_LOG = Path(__file__).parent / "recorded" / "caffe_train.txt"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise_database(tmp_path / "db", count=10, shape=(1, 2, 2), classes=3)
    (tmp_path / "out").mkdir()
    (tmp_path / "net.prototxt").write_text(NET)
    (tmp_path / "solver.prototxt").write_text(SOLVER)


def log_of(*arguments):
    done = darkroast(*arguments)
    assert done.status == 0, done.stderr
    return done.stderr


def figures(log, wanted="Solving|Iteration|net output"):
    """Return the lines that parsers read, less their times."""
    lines = (re.sub(r"\(\S+ iter/s, \S+s/", "(", line) for line in GLOG.findall(log))
    return [line for line in lines if re.search(wanted, line)]


def assert_same_lines(ours, theirs):
    assert [NUMBER.sub("", line) for line in ours] == [NUMBER.sub("", line) for line in theirs]
    numbers = [list(map(float, NUMBER.findall("\n".join(lines)))) for lines in (ours, theirs)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-4)


def test_train_logs_caffes_own_lines_and_numbers():
    log = log_of("caffe", "train", "--solver=solver.prototxt", "-log_dir", "logs")
    assert_same_lines(figures(log), TRAINING_LOG.read_text().splitlines())
    assert "Snapshotting to binary proto file out/run_iter_5.caffemodel" in log
    assert GLOG.findall(log)[-1] == "Optimization Done."
    assert GLOG.findall(Path("logs/caffe.INFO").read_text()) == GLOG.findall(log)


def test_train_resumes_and_takes_stages_and_names_what_it_ignores():
    whole = figures(log_of("caffe", "train", "-solver", "solver.prototxt"))
    log = log_of(
        *("caffe", "-solver", "solver.prototxt", "train", "--snapshot=out/run_iter_4.solverstate"),
        *("-stage=other,more", "--level", 1, "-sigint_effect", "none", "-alsologtostderr"),
    )
    assert [line for line in figures(log) if "staged" not in line][1:] == whole[-6:]
    assert "Train net output #1: staged" in log
    assert re.findall(r"-(\w+) is not honoured", log) == ["sigint_effect"]


def test_two_gpus_keep_their_batch():
    Path("twice.prototxt").write_text(SOLVER + " iter_size: 2")
    twice = log_of("caffe", "train", "-solver", "twice.prototxt")
    log = log_of("caffe", "train", "-solver", "solver.prototxt", "-gpu", "0,1")
    assert_same_lines(figures(log), figures(twice))
    assert "only the first is used" in log


def test_time_prints_each_layer_and_the_averages():
    log = log_of("caffe", "time", "-model", "net.prototxt", "-iterations", 2, "-phase", "TEST")
    assert re.findall(r"(\w+)\tforward: \S+ ms\.", log) == ["fc", "loss", "accuracy"]
    forward, backward, both = map(float, re.findall(r"Average [\w -]+: (\S+) ms\.", log))
    assert forward + backward == pytest.approx(both, rel=1e-4)


def test_a_database_and_its_mean(tmp_path):
    Path("list.txt").write_text(noise_list(tmp_path / "images", count=4).read_text())
    log = log_of("convert_imageset", "--noshuffle", "images/", "list.txt", "whole", "-gray=false")
    assert "Processed 4 files." in log
    log = log_of("compute_image_mean", "-backend=lmdb", "whole", "mean.binaryproto")
    mean = np.mean([noise(n, (8, 8, 3)) for n in range(4)], 0).transpose(2, 0, 1)[::-1]
    np.testing.assert_allclose(read_binaryproto("mean.binaryproto")[0], mean)
    printed = re.findall(r"mean_value channel \[\d\]: (\S+)", log)
    assert list(map(float, printed)) == pytest.approx(mean.mean((1, 2)), rel=1e-5)

    sizes = ("--resize_height=3", "--resize_width", 5)
    log_of("convert_imageset", *sizes, "-gray", "images/", "list.txt", "small")
    assert {decode_datum(x).values.shape for x in stored_records("small").values()} == {(1, 3, 5)}


@pytest.mark.parametrize(
    ("line", "status", "told"),
    [
        ("caffe", 2, "darkroast caffe train -solver"),
        ("caffe trian", 2, "use one of: train, test"),
        ("caffe train", 2, "-solver is missing"),
        ("caffe train -sovler solver.prototxt", 2, "did you mean -solver?"),
        ("caffe train -solver", 2, "-solver has no value"),
        ("caffe train -solver solver.prototxt -weights a -snapshot b", 2, "both given"),
        ("caffe train -solver solver.prototxt -gpu one", 2, "not a list of GPUs"),
        ("caffe time -model net.prototxt -iterations 1.5", 2, "takes a whole number"),
        ("caffe time -model net.prototxt -iterations 0", 2, "at least 1"),
        ("caffe time -model net.prototxt -phase test", 2, "TRAIN or TEST"),
        ("caffe device_query -gpu 99", 1, "there is no GPU 99"),
        ("convert_imageset images/ list.txt", 2, "DB_NAME is missing"),
    ],
)
def test_wrong_usage_is_named(line, status, told):
    done = darkroast(*line.split())
    assert done.status == status
    assert told in done.stderr


@needs_caffe
def test_real_caffe_logs_the_same():
    trained = run_caffe("caffe", "train", "-solver", "solver.prototxt")
    assert_same_lines(figures(trained), TRAINING_LOG.read_text().splitlines())
    scoring = ["caffe", "test", "-model", "net.prototxt", "-iterations=3"]
    scoring += ["-weights", "out/run_iter_5.caffemodel", "-stage", "more", "-level", 1]
    wanted = r"^(Running|Batch|\w+ = )"
    assert_same_lines(figures(log_of(*scoring), wanted), figures(run_caffe(*scoring), wanted))


def test_a_missing_net_is_never_taken_for_a_slip_for_the_solver(tmp_path):
    (tmp_path / "net.prototxt").unlink()
    (tmp_path / "lenet_solver.prototxt").write_text(SOLVER.replace("net.prot", "lenet_s.prot"))
    (tmp_path / "solver.prototxt").unlink()
    told = darkroast("caffe", "train", "-solver", "lenet_solver.prototxt").stderr
    assert "'lenet_s.prototxt' does not exist" in told
    assert "did you mean" not in told


def test_scoring_learns_of_nvcaffes_batch_norm_from_the_weights(tmp_path):
    norm = 'layer { name: "bn" type: "BatchNorm" bottom: "data" top: "bn" %s }'
    (tmp_path / "nv.prototxt").write_text(NET + norm % "batch_norm_param { scale_bias: true }")
    (tmp_path / "plain.prototxt").write_text(NET + norm % "")
    load("nv.prototxt").save("w.caffemodel")
    told, untold = (evaluate(f"{x}.prototxt", "w.caffemodel", workers=0) for x in ("nv", "plain"))
    assert told == untold
