"""The words of protobuf's text format, as lenient as the C++ reader that Caffe uses."""

import codecs
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    (?:[^\S\n]+|\#[^\n]*|\ufeff)+
    | (?P<newline>\n)
    | (?P<placeholder>\$\{\w+\}|\$\(\w+\)|\$\w+\$?|\{\{\ *\w+\ *\}\}|@\w+@|%\(\w+\)[sdf])
    | (?P<word>[\w.][\w.+-]*)
    | (?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
    | (?P<mark>.)
    """,
    re.VERBOSE,
)
_INTEGER = re.compile(r"-?(?:(?P<hex>0[xX][0-9a-fA-F]{1,32})|(?P<octal>0[0-7]{1,32}))")
_WINDOWS_PATH = re.compile(r"(?:[A-Za-z]:|\.{1,2})\\(?!\\)|.*?(?<!\\)\\[^\\'\"0-7x]")


class Token(NamedTuple):
    kind: str  # word, string, placeholder, mark or end
    text: str
    line: int

    def __str__(self) -> str:
        return "the end of the file" if self.kind == "end" else repr(self.text[:40])


def tokenize(text: str) -> Iterator[Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "newline":
            line += 1
        elif match.lastgroup:
            yield Token(match.lastgroup, match[0], line)
    while True:
        yield Token("end", "", line)


def read_number(text: str) -> int | float:
    """Raises ValueError."""
    if match := _INTEGER.fullmatch(text):
        return int(text, 16 if match["hex"] else 8)
    if "_" in text:
        raise ValueError(text)
    try:
        return int(text)
    except ValueError:
        return float(re.sub(r"(?<=[\d.])[fF]$", "", text))


def read_string(quoted: str, *, is_path: bool) -> bytes:
    """Undo C escapes, but not in a Windows path typed as it is: `data\\train` holds no tab."""
    body = quoted[1:-1]
    raw = body.encode("utf-8", "surrogateescape")
    if "\\" not in body or (is_path and _WINDOWS_PATH.match(body)):
        return raw
    with warnings.catch_warnings(action="ignore"):  # an unknown escape stays as it is
        try:
            return codecs.decode(raw, "unicode_escape").encode("latin-1")
        except ValueError:
            return raw
