"""Nets, faults and weights that the tests of both modes share."""

import json
import math

import numpy as np

from darkroast.formats.caffe.caffemodel import read_caffemodel
from darkroast.formats.caffe.datum import encode_datum
from tests.support.datasets import noise, write_database
from tests.support.training import DATA, HEAD

PLAIN = DATA + HEAD  # without BatchNorm and Dropout
REGRESSION = (
    DATA
    + """
layer { name: "guess" type: "InnerProduct" bottom: "conv" top: "guess"
  inner_product_param { num_output: 1 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "guess" bottom: "label" top: "loss" }
"""
)


def blobs_of(path, layer=None):
    layers = [each for each in read_caffemodel(path).layers if layer in (None, each.name)]
    return np.concatenate([blob.values.ravel() for each in layers for blob in each.blobs])


def darknet_values(path):
    return np.fromfile(path, np.float32, offset=20)


def damaged_database(folder, bad):
    folder.mkdir(exist_ok=True)
    records = (b"\xff" * 9 if n in bad else encode_datum(noise(n), n % 2) for n in range(40))
    write_database(folder / "db", records)


def before_each_pass(recipe, action):
    forward = recipe.forward

    def changed(batch):
        action(batch)
        return forward(batch)

    recipe.forward = changed


def poison(batch):
    batch.tensors["data"][0] = math.nan


def logged(folder, kind):
    path = folder / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    entries = [json.loads(line) for line in lines if line.endswith("\n")]
    return [entry for entry in entries if entry["event"] == kind]
