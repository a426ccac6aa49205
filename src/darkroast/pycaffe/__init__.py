"""Caffe's Python interface: `import darkroast.pycaffe as caffe`.

From then on a plain `import caffe`, in any module, gives this package too.
"""

import sys

from darkroast.pycaffe import classifier, coord_map, detector, io, net_spec, proto
from darkroast.pycaffe.classifier import Classifier
from darkroast.pycaffe.detector import Detector
from darkroast.pycaffe.net import Net
from darkroast.pycaffe.net_spec import NetSpec, layers, params, to_proto
from darkroast.pycaffe.process import (
    TEST,
    TRAIN,
    Timer,
    has_nccl,
    init_log,
    layer_type_list,
    log,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_random_seed,
    solver_count,
    solver_rank,
)
from darkroast.pycaffe.solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    get_solver,
)
from darkroast.pycaffe.steps import Layer

__version__ = "1.0.0"  # of the interface

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Classifier",
    "Detector",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "classifier",
    "coord_map",
    "detector",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "net_spec",
    "params",
    "proto",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "solver_count",
    "solver_rank",
    "to_proto",
]

if "caffe" not in sys.modules:
    for _name, _module in list(sys.modules.items()):
        if f"{_name}.".startswith(f"{__name__}."):
            sys.modules["caffe" + _name.removeprefix(__name__)] = _module
