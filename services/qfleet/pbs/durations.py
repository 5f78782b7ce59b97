"""Durations: `[[hours:]minutes:]seconds[.fraction]`."""

import re

from qfleet.pbs.values import bad_value
from qfleet_schemas.fields import MAX_SECONDS

_DURATION = re.compile(r"([0-9]{1,30}(?::[0-9]{1,30}){0,2})(?:\.([0-9]{1,30}))?")


def parse_duration(text: str) -> int:
    """To the nearest second. As in PBS, `10:00` is ten minutes and `00:90:00` is ninety."""
    found = _DURATION.fullmatch(text.strip())
    if not found:
        raise bad_value(text, "is not a duration; write HH:MM:SS or a number of seconds")
    whole, fraction = found.groups("0")
    seconds = 0
    for part in whole.split(":"):
        seconds = seconds * 60 + int(part)
    if fraction[0] >= "5":
        seconds += 1
    if seconds > MAX_SECONDS:
        raise bad_value(text, f"is longer than {format_duration(MAX_SECONDS)}")
    return seconds


def format_duration(seconds: float) -> str:
    """As HH:MM:SS, without any fraction."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours:02}:{minute:02}:{second:02}"
