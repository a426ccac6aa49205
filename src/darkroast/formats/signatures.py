"""Say what a file really is, when it is not what its name or place promised."""

import re
from pathlib import Path

from darkroast.errors import FormatError

_DOWNLOAD_AGAIN = "download or copy it again"
_UNPACK = "unpack it, and name the file inside"
_NAME_ANOTHER = "check that the right file is named here"
_SIGNATURES = (
    (rb"\Z", "empty", _DOWNLOAD_AGAIN),
    (rb"\0{512}", "filled with zeros", _DOWNLOAD_AGAIN),
    (rb"version https://git-lfs", "a Git LFS pointer", "run 'git lfs pull' to get the real file"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", "an HTML page", _DOWNLOAD_AGAIN),
    (rb"\s*<\?xml", "an XML document", _NAME_ANOTHER),
    (rb'\s*\{\s*"', "a JSON document", _NAME_ANOTHER),
    (rb"\{\\rtf", "a rich-text document", "save it as plain text"),
    (rb"\0\x05\x16\x07", "a macOS AppleDouble file", "use the file of that name without '._'"),
    (rb"(?s)PK\x03\x04.{0,100}data\.pkl", "a PyTorch checkpoint", _NAME_ANOTHER),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b\x08", "a gzip archive", _UNPACK),
    (rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    (rb"Rar!\x1a|7z\xbc\xaf|\xfd7zXZ|BZh\d1AY", "a compressed archive", _UNPACK),
    (rb"\x89HDF\r\n", "an HDF5 file", _NAME_ANOTHER),
    (rb"\x93NUMPY", "a NumPy array", _NAME_ANOTHER),
    (rb"%PDF-", "a PDF document", _NAME_ANOTHER),
    (rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a", "an image", _NAME_ANOTHER),
    (rb"\0\0\0\0[\1\2]\0\0\0[\0-\x09]\0\0\0", "a Darknet .weights file", _NAME_ANOTHER),
)


def identify(data: bytes) -> tuple[str, str] | None:
    """Return what the bytes are, as in "is <an HTML page>", and the usual fix."""
    head = data[:1024]
    return next(((what, fix) for sign, what, fix in _SIGNATURES if re.match(sign, head)), None)


def wrong_file(path: Path, data: bytes, expected: str, detail: str = "") -> FormatError:
    """`expected` is a noun with its article; `detail` is used where the bytes tell nothing more."""
    known = identify(data)
    if known is None and re.fullmatch(rb"[\t\r\n -~]{16,}", data[:1024]):
        known = "a text file", f"{_NAME_ANOTHER}, and the order of the arguments"
    if known is not None:
        return FormatError(f"is {known[0]}, not {expected}", file=path, fix=known[1])
    cause = f"is not {expected}" + (f": {detail}" if detail else "")
    return FormatError(cause, file=path, fix=f"{_NAME_ANOTHER}; else {_DOWNLOAD_AGAIN}")
