"""Pictures of red and green blocks with their labels, and tiny detectors for them."""

import numpy as np

from darkroast.formats.images import encode_image

WIDTH, HEIGHT = 80, 64
NAMES = ("red", "green")


def blocks(number, tall=False):
    """Return rows of class, left, top, right, bottom: one block in each half of the picture."""
    rng = np.random.default_rng(number)
    rows = []
    for half in range(2):
        width, height = (12, 30) if tall else rng.integers(18, 26, 2)
        left, top = half * 40 + rng.integers(6, 14), rng.integers(6, 28)
        rows.append(
            (
                0 if tall else int(rng.integers(2)),
                *map(int, (left, top, left + width, top + height)),
            )
        )
    return rows


def picture(rows):
    pixels = np.full((HEIGHT, WIDTH, 3), 128, np.uint8)
    for class_id, left, top, right, bottom in rows:
        pixels[top:bottom, left:right] = [(255, 0, 0), (0, 255, 0)][class_id]
    return pixels


def voc(rows, names=NAMES):
    objects = "".join(
        f"<object><name>{names[c]}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>"
        for c, x, y, r, b in rows
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>{size}{objects}</annotation>"


def caltech(rows):
    lines = [f"person {x} {y} {r - x} {b - y} 0 0 0 0 0 0 0\n" for _, x, y, r, b in rows]
    return "% bbGt version=3\n" + "".join(lines)


def write_scenes(folder, count=12, *, tall=False, settings=None):
    """Return the .data file, whose two lists are the same."""
    for name in ("images", "annotations"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        rows = blocks(number, tall)
        (folder / f"images/{number}.png").write_bytes(encode_image(picture(rows), "png"))
        labels = folder / f"annotations/{number}.{'txt' if tall else 'xml'}"
        labels.write_text(caltech(rows) if tall else voc(rows))
    (folder / "list.txt").write_text("".join(f"images/{n}.png\n" for n in range(count)))
    (folder / "names").write_text("person" if tall else "\n".join(NAMES))
    text = "train = list.txt\nvalid = list.txt\nnames = names\n"
    if settings:
        (folder / "settings.yml").write_text(settings)
        text += "settings = settings.yml\n"
    (folder / "scenes.data").write_text(text)
    return folder / "scenes.data"


def layer(name, kind, bottoms, settings="", tops=None):
    wires = f"bottom: {bottoms.split()} top: {(tops or name).split()}"
    return f"layer {{ name: '{name}' type: '{kind}' {wires} {settings} }}\n"


def convolution(name, bottom, outputs, kernel=3, stride=1, filler="type: 'gaussian' std: 0.01"):
    sizes = f"num_output: {outputs} kernel_size: {kernel} pad: {kernel // 2} stride: {stride}"
    return layer(
        name, "Convolution", bottom, f"convolution_param {{ {sizes} weight_filler {{ {filler} }} }}"
    )


def reshape(name, bottom, dims):
    return layer(name, "Reshape", bottom, f"reshape_param {{ shape {{ dim: {dims} }} }}")


TRUNK = (  # `map` has a stride of 8
    layer("small", "Pooling", "data", "pooling_param { pool: AVE kernel_size: 4 stride: 4 }")
    + layer("unit", "Power", "small", "power_param { scale: 0.01 }")
    + convolution("first", "unit", 8, 5, 2, "type: 'msra'")
    + layer("relu1", "ReLU", "first", tops="first")
    + convolution("map", "first", 16, filler="type: 'msra'")
    + layer("relu2", "ReLU", "map", tops="map")
)


def write_solver(folder, net, max_iter, more=""):
    (folder / "net.prototxt").write_text(net)
    (folder / "solver.prototxt").write_text(
        f'net: "net.prototxt" type: "Adam" base_lr: 0.01 momentum: 0.9 lr_policy: "poly" power: 1 '
        f'max_iter: {max_iter} display: 1 snapshot_prefix: "{folder}/run/tiny" {more}'
    )
    return folder / "solver.prototxt"
