"""Train through Python layers: one for data, one with a blob, one in place, and a loss."""

import caffe

from showing import failure, show, write

NET = """
    layer { name: "data" type: "Python" top: "x" top: "target" top: "constant"
            python_param { module: "own_layers" layer: "Batches" param_str: "10" } }
    layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
            inner_product_param { num_output: 2 weight_filler { value: 0.2 } } }
    layer { name: "squash" type: "Python" bottom: "fc" top: "fc"
            python_param { module: "own_layers" layer: "Squash" } }
    layer { name: "gain" type: "Python" bottom: "fc" top: "gain" param { lr_mult: 3 }
            python_param { module: "own_layers" layer: "Gain" } }
    layer { name: "loss" type: "Python" bottom: "gain" bottom: "target" top: "loss"
            loss_weight: 0.5 python_param { module: "own_layers" layer: "Distance" } }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.2 momentum: 0.9 lr_policy: "fixed" max_iter: 5
    test_iter: 2 test_interval: 5 display: 2 snapshot_prefix: "own" """

write("net.prototxt", NET)
solver = caffe.get_solver(write("solver.prototxt", SOLVER))
net = solver.net
show("layers", [[x.type for x in net.layers], isinstance(net.layers[0], caffe.Layer)])
show("phases", [net.layers[0].phase, solver.test_nets[0].layers[0].phase])
show("at the start", [net.params["gain"][0].data, net.blobs["x"].data.shape])
solver.step(5)
show("weights", {name: [blob.data for blob in net.params[name]] for name in sorted(net.params)})
show("asked for", net.layer_dict["loss"].asked)
show("test net", sorted(solver.test_nets[0].forward().items()))
net.layers[0].seed = 50
show("a script reaches into its layer", sorted(net.forward().items()))
net.save("own.caffemodel")
show("loaded", caffe.Net("net.prototxt", "own.caffemodel", caffe.TEST).params["gain"][0].data)
write("broken.prototxt", NET.replace('bottom: "target" ', ""))
show("a layer's own exception", failure(caffe.Net, "broken.prototxt", caffe.TEST))
