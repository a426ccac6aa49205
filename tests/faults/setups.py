"""Twenty pictures in a list, and a tiny net that sees each of them twice."""

from itertools import count

from darkroast.data.quarantine import read_quarantine
from darkroast.training.events import Stepped
from tests.darknet.support import write_cfg, write_squares
from tests.support import training

VICTIM = 12  # past the records that are read at the start


def at_step(iteration, action):
    return lambda event: isinstance(event, Stepped) and event.iteration == iteration and action()


class Setup:
    def __init__(self, folder):
        self.folder = folder
        self.data = write_squares(folder)
        self.list = folder / "train.txt"
        self.names = self.list.read_text().split()
        self.options = {}
        self._runs = count()

    @property
    def image(self):
        return self.folder / self.names[VICTIM]

    def rename(self, name):
        """Give the victim another name, in the list too."""
        old, new = self.image, self.folder / name
        old.rename(new)
        old.with_suffix(".txt").rename(new.with_suffix(".txt"))
        self.list.write_text(self.list.read_text().replace(self.names[VICTIM], name))
        self.names[VICTIM] = name

    def train(self, **options):
        """Return the result. Each run has a folder of its own, unless one is given."""
        options = {"out": self.folder / f"run{next(self._runs)}", **self.options, **options}
        result, self.events = training.train(self.definition, **options)
        return result

    def clean_weights(self, **options):
        result = self.train(**options)
        assert not result.bad_samples
        return result.weights.read_bytes()

    def left_out(self, **options):
        """Train to the end, and return the reason why the victim, alone, was left out."""
        result = self.train(**options)
        assert result.iteration == 10
        (entry,) = read_quarantine(result.folder)
        assert entry["index"] == VICTIM
        assert entry["iteration"] is not None
        assert (result.folder / "bad.list").read_text() == entry["name"] + "\n"
        self.weights, self.entry, self.result = result.weights.read_bytes(), entry, result
        return entry["reason"]


class CaffeSetup(Setup):
    LAYER = """layer { name: "data" type: "ImageData" top: "data" top: "label"
      transform_param { scale: 0.01 mean_value: 128 crop_size: 7 mirror: true } image_data_param {
      source: "train.txt" batch_size: 4 new_height: 8 new_width: 8 shuffle: true } }"""

    def __init__(self, folder):
        super().__init__(folder)
        self.list.write_text("".join(f"{name} {n % 2}\n" for n, name in enumerate(self.names)))
        self.configure()

    def configure(self, rate=0.01, snapshot=0, iterations=10):
        net = self.LAYER + training.NET[training.NET.index('layer { name: "conv"') :]
        self.definition = training.write_solver(
            self.folder, net, max_iter=iterations, base_lr=rate, snapshot=snapshot
        )

    def set_class(self, word):
        lines = self.list.read_text().split("\n")
        lines[VICTIM] = f"{self.names[VICTIM]} {word}"
        self.list.write_text("\n".join(lines))

    def remove_label(self):
        self.set_class("")


class DarknetSetup(Setup):
    def __init__(self, folder):
        super().__init__(folder)
        self.options = {"data": self.data}
        self.configure()

    @property
    def label(self):
        return self.image.with_suffix(".txt")

    def configure(self, rate=0.001, snapshot=0, iterations=10):
        self.definition = write_cfg(
            self.folder / "net.cfg", max_batches=iterations, learning_rate=rate
        )
        every = f"saveweights = {snapshot}\nsavelast = {snapshot}\n" if snapshot else ""
        self.data.write_text("classes = 2\ntrain = train.txt\nnames = squares.names\n" + every)

    def set_class(self, word):
        self.label.write_text(f"{word} 0.5 0.5 0.2 0.2\n")

    def remove_label(self):
        self.label.unlink()
