"""Solvers for one small net that has shared, frozen and unlearned blobs and two weighted losses."""

from pathlib import Path

from tests.support.datasets import noise_database

RECORDED = Path(__file__).parent / "recorded" / "solvers"

NET = """
layer { name: "data" type: "Data" top: "data" top: "label"
  transform_param { scale: 0.01 mean_value: 128 }
  data_param { source: "db" backend: LMDB batch_size: 4 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 0.5 }
  convolution_param { num_output: 3 kernel_size: 3 bias_term: false
    weight_filler { type: "msra" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true }
  param { decay_mult: 0 } param { lr_mult: 2 decay_mult: 0.5 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "frozen" type: "InnerProduct" bottom: "pool" top: "frozen"
  param { lr_mult: 0 } param { lr_mult: 0 }
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "first" type: "InnerProduct" bottom: "frozen" top: "first" param { name: "tied" }
  inner_product_param { num_output: 5 weight_filler { type: "xavier" }
    bias_filler { value: 0.1 } } }
layer { name: "second" type: "InnerProduct" bottom: "first" top: "second"
  param { name: "tied" lr_mult: 2 } inner_product_param { num_output: 5 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "second" bottom: "label" top: "loss" }
layer { name: "pull" type: "EuclideanLoss" bottom: "first" bottom: "frozen" top: "pull"
  loss_weight: 0.1 propagate_down: true propagate_down: false }
"""

_SGD = "base_lr: 0.05 momentum: 0.9 "
CASES = {
    "SGD": _SGD + 'lr_policy: "multistep" gamma: 0.5 stepvalue: 2 stepvalue: 2 stepvalue: 7',
    "Nesterov": _SGD + 'type: "Nesterov" lr_policy: "step" gamma: 0.3 stepsize: 4',
    "AdaGrad": 'type: "AdaGrad" base_lr: 0.03 lr_policy: "exp" gamma: 0.9',
    "RMSProp": 'type: "RMSProp" base_lr: 0.01 rms_decay: 0.9 '
    'lr_policy: "inv" gamma: 0.2 power: 0.75',
    "AdaDelta": 'solver_type: ADADELTA base_lr: 1 momentum: 0.95 delta: 1e-4 lr_policy: "fixed"',
    "Adam": 'type: "Adam" base_lr: 0.01 momentum: 0.9 delta: 1e-3 lr_policy: "poly" power: 0.5',
    "sigmoid": _SGD + 'lr_policy: "sigmoid" gamma: 0.5 stepsize: 5',
    "iter_size": _SGD + 'lr_policy: "fixed" iter_size: 3',
    "clipped": _SGD + 'lr_policy: "fixed" iter_size: 2 clip_gradients: 1.5',
    "L1": _SGD + 'lr_policy: "fixed" regularization_type: "L1"',
}
RESUMED = ("SGD", "Adam")  # Caffe's snapshots at iteration 5 are kept too


def write_case(folder, name):
    """Five steps make an epoch, so Caffe, which resumes at the first record, loses nothing."""
    if not (folder / "db").exists():
        noise_database(folder / "db", count=20, classes=5)
    (folder / "net.prototxt").write_text(NET)
    path = folder / f"{name}.prototxt"
    path.write_text(
        f'net: "net.prototxt" {CASES[name]} weight_decay: 0.01 max_iter: 10 display: 1 snapshot: 5 '
        f'snapshot_prefix: "{name}" solver_mode: CPU random_seed: 1'
    )
    return path
