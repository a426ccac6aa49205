"""`darkroast new resnet18` against the architecture written out with torch's functions."""

import shlex

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import darkroast as package
from darkroast.caffe.definition import BuildOptions
from darkroast.caffe.net import build_net
from darkroast.caffe.solver import read_solver, train_net
from tests.support.commands import darkroast


class ResNet:
    """Makes up each weight, under timm's name, the first time that it is used."""

    def __init__(self):
        self.weights, self._random = {}, torch.Generator().manual_seed(0)

    def weight(self, name, *shape, low=-1.0):
        values = torch.empty(shape).uniform_(low, 1, generator=self._random)
        return self.weights.setdefault(name, values / np.sqrt(np.prod(shape[1:])))

    def unit(self, x, conv, norm, channels, kernel, stride=1):
        x = F.conv2d(
            x,
            self.weight(f"{conv}.weight", channels, x.shape[1], kernel, kernel),
            None,
            stride,
            kernel // 2,
        )
        parts = ("running_mean", "running_var", "weight", "bias")
        lows = (-1, 0.5, 0.5, -1)
        return F.batch_norm(
            x,
            *(
                self.weight(f"{norm}.{p}", channels, low=low)
                for p, low in zip(parts, lows, strict=True)
            ),
        )

    def __call__(self, x):
        x = F.max_pool2d(self.unit(x, "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1)
        for stage in range(1, 5):
            for block in range(2):
                name, channels, stride = (
                    f"layer{stage}.{block}",
                    32 << stage,
                    1 + (stage > 1 and not block),
                )
                y = self.unit(x, f"{name}.conv1", f"{name}.bn1", channels, 3, stride).relu()
                if stride == 2:
                    x = self.unit(x, f"{name}.downsample.0", f"{name}.downsample.1", channels, 1, 2)
                x = (x + self.unit(y, f"{name}.conv2", f"{name}.bn2", channels, 3)).relu()
        return F.linear(x.mean((2, 3)), self.weight("fc.weight", 5, 512), self.weight("fc.bias", 5))


def test_converted_weights_give_the_originals_scores(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    standard = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    reference = ResNet()
    expected = reference(
        torch.tensor(standard, dtype=torch.float32).permute(2, 0, 1)[None]
    ).softmax(1)[0]
    save_file(reference.weights, tmp_path / "model.safetensors")
    command = (
        "new",
        "resnet18",
        "--classes",
        5,
        "--weights",
        tmp_path / "model.safetensors",
        "--out",
        tmp_path,
    )
    assert darkroast(*command).status == 0

    model = package.load(tmp_path / "deploy.prototxt", tmp_path / "resnet18.caffemodel")
    found = {
        c["class_id"]: c["confidence"]
        for c in model.predict(pixels, size=(96, 64), engine="torch")[0]["classes"]
    }
    assert [found[class_id] for class_id in range(5)] == pytest.approx(expected.tolist(), rel=1e-4)

    document = train_net(read_solver(tmp_path / "solver.prototxt")).document
    assert build_net(document, BuildOptions(training=True, without_data=True)).loss_weights == {
        "loss": 1
    }
    assert "exists already" in darkroast(*command).stderr


def test_the_printed_commands_prepare_the_data_and_lead_to_the_solver(tmp_path, monkeypatch):
    for photo in ("TRAIN/cat", "TRAIN/dog", "TEST/dog"):  # no cat to test on
        (tmp_path / photo).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / photo / "1.png"), np.zeros((8, 8, 3), np.uint8))
    monkeypatch.chdir(tmp_path)
    printed = darkroast("new", "resnet18", "--classes", 2, "--out", "my pets").stdout
    *converts, cd, train = (shlex.split(x) for x in printed.splitlines() if x.startswith("  "))
    for _, *arguments in converts:
        assert darkroast(*arguments, "--workers", 0).status == 0
    assert cd == ["cd", "my pets"]
    monkeypatch.chdir("my pets")
    scanned = darkroast("data", "scan", "test_lmdb", "--workers", 0, "--json").json()
    assert scanned["classes"][1] == {"class_id": 1, "name": "dog", "count": 1}
    assert darkroast("check", *train[2:], "--workers", 0, "--json").json()["ok"]
