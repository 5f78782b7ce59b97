"""Sizes such as `512mb`. Every multiple is a power of 1024, and a word (`w`) is 8 bytes."""

import math
import re
from fractions import Fraction

from qfleet.pbs.values import bad_value
from qfleet_schemas.fields import MAX_BYTES

_MULTIPLES = {prefix: 1024**power for power, prefix in enumerate(("", "k", "m", "g", "t", "p"))}
_WORD_BYTES = 8
_SIZE = re.compile(
    r"(?P<number>[0-9]{1,30}(?:\.[0-9]{1,30})?) ?(?:(?P<prefix>[kmgtp])(?:i(?=b))?)?(?P<unit>[bw]?)",
    re.ASCII | re.IGNORECASE,
)


def parse_size(text: str) -> int:
    """In bytes. A fraction such as `0.1gb` is rounded up to whole kilobytes."""
    found = _SIZE.fullmatch(text.strip())
    if not found or ("." in found["number"] and not found["prefix"]):
        raise bad_value(text, "is not a size such as 512mb or 4gb")
    size = Fraction(found["number"]) * _MULTIPLES[(found["prefix"] or "").lower()]
    if found["unit"].lower() == "w":
        size *= _WORD_BYTES
    if size > MAX_BYTES:
        raise bad_value(text, f"is more than {format_size(MAX_BYTES)}")
    return int(size) if size.denominator == 1 else math.ceil(size / 1024) * 1024


def format_size(size: int) -> str:
    """In the largest unit that loses nothing."""
    for prefix, multiple in reversed(_MULTIPLES.items()):
        if size and size % multiple == 0:
            return f"{size // multiple}{prefix}b"
    return "0b"


def format_kilobytes(size: int) -> str:
    """Rounded up, as PBS shows what is assigned or used."""
    return f"{-(-size // 1024)}kb"
