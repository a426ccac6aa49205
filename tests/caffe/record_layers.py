"""Record what real Caffe computes for each layer's examples.

Usage: CAFFE_BIN=DIR python -m tests.caffe.record_layers TYPE...

recorded/layers/TYPE.npz holds, under EXAMPLE/, the prototxt, the bottoms (x0, ...), the blobs
(blob0, ...) and the gradients given to the tops (dy0, ...), which are ours; and Caffe's tops (y0,
...), gradients (dx0, dblob0, ...) and blobs after the pass (after0, ...).
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from darkroast.caffe.examples import example_nets
from tests.support.caffe import run_caffe

RECORDED = Path(__file__).parent / "recorded" / "layers"


def question(example):
    built, name = example.build(), example.name
    node = built.network.nodes[-1]
    shapes = built.network.blob_shapes()
    rng = np.random.default_rng(0)
    arrays = {
        "prototxt": np.array(example.prototxt),
        "training": np.array(example.example.training),
        "differentiable": np.array(built.differentiable, str),
    }
    arrays |= {bottom: tensor.numpy() for bottom, tensor in built.feed.items()}
    arrays |= {f"blob{i}": blob.detach().numpy() for i, blob in enumerate(node.layer.blobs)}
    for top in node.outputs[: 1 if node.layer.is_loss else None]:
        arrays[f"d{top}"] = np.asarray(rng.uniform(0.5, 1.5, shapes[top]), np.float32)
    return {f"{name}/{key}": np.ascontiguousarray(a).reshape(a.shape) for key, a in arrays.items()}


def main(kinds):
    with tempfile.TemporaryDirectory() as scratch:
        for kind in kinds:
            examples = [e for e in example_nets() if e.kind == kind and not e.example.random]
            np.savez(
                f"{scratch}/{kind}.npz", **{k: v for e in examples for k, v in question(e).items()}
            )
        run_caffe("python", Path(__file__).parent / "oracle" / "layers.py", scratch, RECORDED)


if __name__ == "__main__":
    main(sys.argv[1:])
