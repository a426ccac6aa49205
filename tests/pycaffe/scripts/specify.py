"""Write nets with NetSpec, and arrays as protobuf messages."""

import caffe
import caffe.proto.caffe_pb2 as pb
import numpy as np
from caffe import layers as L
from caffe import params as P
from caffe.coord_map import coord_map_from_to, crop
from google.protobuf import text_format

from showing import failure, noise, set_weights, show, write


def text(message):
    return str(message).replace(".0\n", "\n")  # as protobuf 4 and later print it


n = caffe.NetSpec()
n.data, n.label = L.Data(
    source="db",
    backend=P.Data.LMDB,
    batch_size=8,
    ntop=2,
    transform_param={"scale": 0.5, "mean_value": [104, 117], "mirror": True},
    include={"phase": caffe.TRAIN},
)
n.conv = L.Convolution(
    n.data,
    kernel_size=3,
    num_output=4,
    param=[{"lr_mult": 1, "name": "w"}, {"lr_mult": 2, "decay_mult": 0}],
    weight_filler={"type": "xavier"},
)
n["relu"] = L.ReLU(n.conv, in_place=True)
n.pool = L.Pooling(L.LRN(L.LRN(n.relu, local_size=3)), pool=P.Pooling.AVE, kernel_size=2)
n.sum = L.Eltwise(n.pool, n["pool"], operation=P.Eltwise.SUM, coeff=[1, -1])
n.fc = L.InnerProduct(n.sum, num_output=2, name="renamed")
n.loss = L.SoftmaxWithLoss(n.fc, n.label, loss_weight=0.5, loss_param={"ignore_label": 255})
n.mine = L.Python(n.fc, module="m", layer="Mine", param_str="{'a': 1}", propagate_down=False)
n.quiet = L.Silence(n.mine, ntop=0)
show("named", text(n.to_proto()))
show("unnamed", [text(caffe.to_proto(n.relu, n.label)), text(n.conv.to_proto())])
show("misspelt", failure(L.ReLU(n.conv, slope=1).to_proto))

n = caffe.NetSpec()
n.data = L.Input(shape={"dim": [1, 1, 6, 6]})
n.conv = L.Convolution(n.data, num_output=2, kernel_size=3, pad=5)
n.pool = L.Pooling(L.ReLU(n.conv, in_place=True), kernel_size=2, stride=2)
net = caffe.Net(write("net.prototxt", n.to_proto()), caffe.TEST)
set_weights(net)
show("it runs", net.forward(data=noise(1, 1, 1, 6, 6))["pool"][0, 0])
n.up = L.Deconvolution(n.pool, convolution_param={"num_output": 2, "kernel_size": 4, "stride": 2})
show("maps", [coord_map_from_to(n.up, n.data), coord_map_from_to(n.data, n.pool)])
show("crop", str(crop(n.up, n.data).to_proto().layer[-1]))
show("no crop", failure(crop, n.pool, n.data))

solver = pb.SolverParameter()
solver.test_iter.append(100)
solver.solver_mode, solver.base_lr, solver.type = pb.SolverParameter.GPU, 0.25, "Adam"
solver.train_state.phase = pb.Phase.Value("TRAIN")
show("solver", str(solver))
parsed = text_format.Merge(str(n.to_proto()), pb.NetParameter())
show("parsed", [list(x.convolution_param.kernel_size) for x in parsed.layer])
show("constants", [caffe.TRAIN, caffe.TEST, pb.TEST, pb.PoolingParameter.PoolMethod.Name(1)])

for array in (np.arange(12, dtype=np.uint8).reshape(2, 3, 2), noise(2, 1, 2, 3)):
    record = caffe.io.array_to_datum(array, 7).SerializeToString()
    back = caffe.io.datum_to_array(pb.Datum.FromString(record))
    show("datum", [record.hex(), back, str(back.dtype), back.flags.writeable])
blob = caffe.io.array_to_blobproto(noise(3, 2, 2), noise(4, 2, 2))
show("blob", [blob.SerializeToString().hex(), caffe.io.blobproto_to_array(blob, True)])
legacy = pb.BlobProto(num=1, channels=2, height=1, width=1, data=[1, 2])
show("legacy blob", caffe.io.blobproto_to_array(legacy))
vector = caffe.io.arraylist_to_blobprotovector_str([noise(5, 2), noise(6, 1, 3)])
show("blobs", caffe.io.blobprotovector_str_to_arraylist(vector))
