import numpy as np
import pytest

import darkroast
from tests.support.caffe import assert_agrees
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared

MODELS = {
    "mtcnn_pnet": ("det1.prototxt", "det1.caffemodel"),
    "mtcnn_rnet": ("det2.prototxt", "det2.caffemodel"),
    "mtcnn_onet": ("det3.prototxt", "det3.caffemodel"),
    "mtcnn_lnet": ("det4.prototxt", "det4.caffemodel"),
    "vdsr": ("VDSR_net_deploy.prototxt", "VDSR_Adam.caffemodel"),
}


def paths(name):
    return [SHARED / "caffe" / "models" / name / file for file in (*MODELS[name], "expected.npz")]


@pytest.mark.parametrize("name", MODELS)
def test_gives_the_peers_outputs(name, device):
    definition, weights, expected = paths(name)
    arrays = dict(np.load(expected))
    feed = {key[3:]: value for key, value in arrays.items() if key.startswith("in:")}
    wanted = {key[4:]: value for key, value in arrays.items() if key.startswith("out:")}
    blobs = darkroast.load(definition, weights, device=device).run(feed, list(wanted))
    assert wanted
    for blob, values in wanted.items():
        assert_agrees(blobs[blob], values, blob)


@pytest.mark.parametrize("name", MODELS)
def test_load_then_save_gives_the_same_bytes(name, tmp_path):
    definition, weights, _ = paths(name)
    darkroast.load(definition, weights).save(tmp_path / "copy.caffemodel")
    assert (tmp_path / "copy.caffemodel").read_bytes() == weights.read_bytes()
