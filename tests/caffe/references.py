"""Which independent implementation each layer's example is held against."""

from pathlib import Path

from darkroast.caffe.dialects import unhonoured_fields
from darkroast.formats.caffe.prototxt import Place, parse_prototxt

RECORDED = Path(__file__).parent / "recorded"

# caffe.layer_type_list() of Caffe 1.0
BVLC_TYPES = """
    AbsVal Accuracy ArgMax BNLL BatchNorm BatchReindex Bias Concat ContrastiveLoss Convolution Crop
    Data Deconvolution Dropout DummyData ELU Eltwise Embed EuclideanLoss Exp Filter Flatten HDF5Data
    HDF5Output HingeLoss Im2col ImageData InfogainLoss InnerProduct Input LRN LSTM LSTMUnit Log MVN
    MemoryData MultinomialLogisticLoss PReLU Parameter Pooling Power Python RNN ReLU Reduction
    Reshape SPP Scale Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss Split
    TanH Threshold Tile WindowData
""".split()  # noqa: SIM905

# The examples that OpenCV 4.14 runs by the fork's own rules.
IN_OPENCV = """
    DetectionOutput-0 Interp-0 Interp-1 Normalize-0 PSROIPooling-0 Permute-0
    Pooling-10 PriorBox-0 Proposal-0 ROIPooling-0 ReLU6-0 Reorg-0 ShuffleChannel-0
""".split()  # noqa: SIM905


def layer_of(example):
    return parse_prototxt(example.prototxt, "NetParameter", Path()).message.layer[-1]


def in_caffe(example):
    """Caffe 1.0 lacks round_mode and a weighted softmax; its stochastic pooling needs a GPU."""
    layer = layer_of(example)
    pooling = layer.pooling_param
    return (
        example.kind in BVLC_TYPES
        and not unhonoured_fields(layer, Place(), Path(), (), "")
        and not (example.kind == "SoftmaxWithLoss" and len(layer.bottom) == 3)
        and not pooling.HasField("round_mode")
        and pooling.pool != pooling.STOCHASTIC
    )
