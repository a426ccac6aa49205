"""Write each picture with its prediction drawn on it."""

from itertools import count
from pathlib import Path

from darkroast import files
from darkroast.formats.images import Pixels, encode_image
from darkroast.inference.results import Prediction


class PictureSaver:
    """No picture takes the place of another from the same job, or of its own source."""

    def __init__(self, folder: files.StrPath) -> None:
        self._folder = Path(folder)
        self._taken: set[Path] = set()
        files.make_folder(self._folder)

    def save(self, pixels: Pixels, prediction: Prediction) -> None:
        from darkroast.inference.drawing import draw  # OpenCV takes a while to import

        with files.atomic_write(self.place_for(Path(prediction.image), ".jpg")) as stream:
            stream.write(encode_image(draw(pixels, prediction), "jpg"))

    def place_for(self, source: Path, suffix: str) -> Path:
        beside_source = source.parent.resolve() == self._folder.resolve()
        stem = source.stem + "_predicted" * beside_source
        names = (stem + f"_{number}" * (number > 1) + suffix for number in count(1))
        path = next(self._folder / name for name in names if self._folder / name not in self._taken)
        self._taken.add(path)
        return path
