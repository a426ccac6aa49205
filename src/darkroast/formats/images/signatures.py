"""What a file is, told by its first bytes and never by its name."""

import re

from darkroast.formats.signatures import identify

_FORMATS = {
    name: re.compile(pattern, re.DOTALL)
    for name, pattern in {
        "JPEG": rb"\xff\xd8\xff",
        "PNG": rb"\x89PNG\r\n\x1a\n",
        "GIF": rb"GIF8[79]a",
        "WebP": rb"RIFF....WEBP",
        "BMP": rb"BM.{12}.\0\0\0",
        "TIFF": rb"II[*+]\0|MM\0[*+]",
        "PNM": rb"P[1-7]\s",
        "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
        "AVIF": rb"....ftypavi[fs]",
        "Sun raster": rb"\x59\xa6\x6a\x95",
    }.items()
}

_RECOPY = "copy it again, in binary mode"
_CONVERT = "convert it to JPEG or PNG"
_NEAR_MISSES = (
    (rb"(\xef\xbf\xbd){2}|\xc3\xbf\xc3\x98", "is a JPEG that was re-encoded as text", _RECOPY),
    (rb"(\x89|\xef\xbf\xbd|\xc2\x89)PNG", "is a PNG that was transferred as text", _RECOPY),
    (rb"(<\?xml[^>]*>)?\s*<(!DOCTYPE )?svg", "is an SVG drawing, not pixels", _CONVERT),
    (rb"....ftyp(hei|mif1)", "is a HEIC image, which cannot be decoded here", _CONVERT),
    (rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", "is a video, not an image", None),
)


def format_of(data: bytes) -> str | None:
    return next((name for name, start in _FORMATS.items() if start.match(data)), None)


def explain_non_image(data: bytes) -> tuple[str, str | None]:
    """Return what the file is instead, and the fix."""
    for pattern, cause, fix in _NEAR_MISSES:
        if re.match(pattern, data[:512], re.DOTALL):
            return cause, fix
    if known := identify(data):
        return f"is {known[0]}, not an image", known[1]
    if re.fullmatch(rb"[\t\n\r -~]+", data[:512]):
        return "is text, not an image", None
    return f"is in no known image format (it starts with the bytes {data[:8].hex(' ')})", None
