"""What real pycaffe 1.0 cannot show: master's additions, and where it would end the process."""

from pathlib import Path

import numpy as np
import pytest

import darkroast.pycaffe as caffe
from darkroast.errors import DefinitionError, UsageError, WeightsError
from darkroast.pycaffe import layers as L
from darkroast.pycaffe.proto import caffe_pb2
from tests.support.datasets import noise_list


def write_net(name="net.prototxt", outputs=2, shape=(1, 3)):
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": shape})
    n.drop = L.Dropout(n.data)
    n.fc = L.InnerProduct(n.drop, num_output=outputs, weight_filler={"type": "gaussian"})
    Path(name).write_text(str(n.to_proto()))
    return name


def test_a_seed_repeats_fillers_and_dropout_but_no_two_nets_or_passes_are_alike():
    def draws():
        net = caffe.Net(write_net(shape=(1, 64)), caffe.TRAIN)
        dropped = [net.forward(end="drop", data=np.ones((1, 64)))["drop"].tolist() for _ in "ab"]
        return [net.params["fc"][0].data.tolist(), *dropped]

    caffe.set_random_seed(3)
    first, second = draws(), draws()
    caffe.set_random_seed(3)
    assert draws() == first
    assert first[0] != second[0]
    assert first[1] != first[2]


def test_apply_update_takes_a_scripts_own_gradients_and_rate():
    settings = caffe_pb2.SolverParameter(net=write_net(), base_lr=1, lr_policy="fixed")
    Path("solver.prototxt").write_text(str(settings))
    solver = caffe.get_solver("solver.prototxt")
    bias = solver.net.params["fc"][1]
    bias.diff[...] = [1, -2]
    solver.param.base_lr = 0.25
    solver.apply_update()
    assert (solver.iter, solver.lr, bias.data.tolist()) == (1, 0.25, [-0.25, 0.5])


def test_mistakes_raise_and_leave_the_net_usable():
    net = caffe.Net(write_net(), caffe.TEST)
    other = caffe.Net(write_net("other.prototxt", outputs=5), caffe.TEST)
    other.save("other.caffemodel")
    with pytest.raises(WeightsError, match="layer 'fc' holds 5x3"):
        net.copy_from("other.caffemodel")
    with pytest.raises(UsageError, match="holds 2x3 and 2 here but 5x3 and 5"):
        net.share_with(other)
    with pytest.raises(UsageError, match="cannot have the shape -1x3"):
        net.blobs["data"].reshape(-1, 3)
    net.blobs["data"].reshape(1, 4)
    with pytest.raises(DefinitionError, match=r"net.prototxt:\d+: layer 'fc'"):
        net.forward()
    net.blobs["data"].reshape(4, 3)
    found = net.forward(data=np.ones((4, 3)))["fc"]
    np.testing.assert_allclose(found, [net.params["fc"][0].data.sum(1)] * 4, atol=1e-6)


def test_a_bad_image_is_reported_and_replaced(tmp_path, caplog):
    listed = noise_list(tmp_path / "images", count=20, classes=20)
    (tmp_path / "images" / "1.png").write_bytes(b"not a picture")
    tops = L.ImageData(source=str(listed), batch_size=3, ntop=2)
    Path("net.prototxt").write_text(str(caffe.to_proto(*tops)))
    first, replaced, third = caffe.Net("net.prototxt", caffe.TEST).forward()["ImageData2"]
    assert (first, third) == (0, 2)
    assert replaced != 1
    assert "1.png" in caplog.text


def test_a_windows_context_is_the_image_and_beyond_it_the_mean():
    net = write_net(shape=(1, 3, 8, 8))
    caffe.Net(net, caffe.TEST).save("net.caffemodel")
    mean = np.array([10.0, 20, 30])
    detector = caffe.Detector(net, "net.caffemodel", mean, None, 100, (2, 1, 0), context_pad=2)
    # 20 pixels fill half of the input's width, so 10 more are seen on each side.
    crop = detector.crop(np.ones((100, 100, 3)), np.array([0, 40, 19, 59]))
    np.testing.assert_allclose(crop[:2], np.broadcast_to([0.3, 0.2, 0.1], (2, 8, 3)), rtol=1e-6)
    np.testing.assert_allclose(crop[2:], 1)


def test_netspec_writes_a_net_deeper_than_pythons_stack():
    top = L.Input(shape={"dim": [1]})
    for _ in range(3000):
        top = L.ReLU(top)
    assert top.to_proto().layer[-1].name == "ReLU3000"


def rates_of(policy, steps):
    """Return the rate after each step on a loss that never changes."""
    n = caffe.NetSpec()
    n.data, n.target = L.DummyData(shape={"dim": [1, 1]}, ntop=2)
    n.loss = L.EuclideanLoss(L.InnerProduct(n.data, num_output=1), n.target)
    Path("net.prototxt").write_text(str(n.to_proto()))
    Path("solver.prototxt").write_text(f"net: 'net.prototxt' base_lr: 1 {policy}")
    solver = caffe.get_solver("solver.prototxt")
    return [solver.step(1) or solver.lr for _ in range(steps)]


def test_a_scripted_solver_follows_the_plateau_policy():
    policy = "lr_policy: 'plateau' gamma: 0.5 plateau_winsize: [2, 1]"
    assert rates_of(policy, 4) == [1, 0.5, 0.25, 0.25]


def test_past_max_iter_the_poly_rate_stays_zero():
    assert rates_of("lr_policy: 'poly' power: 0.5 max_iter: 2", 3) == [0.5**0.5, 0, 0]
