"""What a file is, told by its first bytes and never by its name."""

import re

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

_DOWNLOAD = "download the image again"
_RECOPY = "copy it again, in binary mode"
_CONVERT = "convert it to JPEG or PNG"
_IMPOSTORS = (
    (rb"\Z", "is empty (0 bytes)", _DOWNLOAD),
    (rb"\0+\Z", "starts with only zeros: it was never written", _DOWNLOAD),
    (rb"version https://git-lfs", "is a Git LFS pointer, not an image", "run git lfs pull"),
    (rb"\0\x05\x16\x07", "is a macOS AppleDouble file, not an image", "leave out the ._ files"),
    (rb"(\xef\xbf\xbd){2}|\xc3\xbf\xc3\x98", "is a JPEG that was re-encoded as text", _RECOPY),
    (rb"(\x89|\xef\xbf\xbd|\xc2\x89)PNG", "is a PNG that was transferred as text", _RECOPY),
    (rb"(?i).*<svg", "is an SVG drawing, not an image of pixels", _CONVERT),
    (rb"(?i).*<(!doctype html|html|head|body)", "is an HTML page, not an image", _DOWNLOAD),
    (rb"\s*<\?xml", "is an XML document, not an image", _DOWNLOAD),
    (rb'\s*[{\[]\s*["{]', "is JSON text, not an image", _DOWNLOAD),
    (rb"%PDF", "is a PDF document, not an image", _CONVERT),
    (rb"PK\x03\x04|\x1f\x8b", "is a compressed archive, not an image", "unpack it"),
    (rb"....ftyp(hei|mif1)", "is a HEIC image, which cannot be decoded here", _CONVERT),
    (rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", "is a video, not an image", None),
    (rb"[\t\n\r -~]+\Z", "is text, not an image", None),
)


def format_of(data: bytes) -> str | None:
    return next((name for name, start in _FORMATS.items() if start.match(data)), None)


def explain_non_image(data: bytes) -> tuple[str, str | None]:
    """Return what the file is instead, and the fix."""
    for pattern, cause, fix in _IMPOSTORS:
        if re.match(pattern, data[:512], re.DOTALL):
            return cause, fix
    return f"is in no known image format (it starts with the bytes {data[:8].hex(' ')})", None
