"""Bytes as text."""

from codecs import BOM_BE, BOM_LE, BOM_UTF8

from bs4.dammit import UnicodeDammit

from fitting.errors import InputError

_LEGACY = "windows-1252"


def decode(content: bytes, name: str, encoding: str | None = None) -> tuple[str, bool]:
    """The text with Unix line ends, and whether it had to be taken for Windows-1252. A byte-order mark decides."""
    if content in (b"", BOM_UTF8, BOM_LE, BOM_BE):  # the library would log these as undecodable
        return "", False
    decoded = UnicodeDammit(content, user_encodings=[encoding] if encoding else ["utf-8", _LEGACY])
    text = decoded.unicode_markup or ""
    guessed = len(decoded.tried_encodings) > (1 if encoding else 2)
    binary = text.count("\0", 0, 100) > 3  # more than the padding of a fixed-width export
    if guessed or binary:
        advice = "Save it as CSV in UTF-8, or name its `encoding`."
        raise InputError(f"{name}: not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. {advice}")
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    return text, not encoding and decoded.original_encoding == _LEGACY
