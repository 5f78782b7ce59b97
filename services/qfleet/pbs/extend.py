"""A run request's `extend` field: `keyword=value,...`."""

from qfleet_schemas.errors import Code, QfleetError


def parse_extend(text: str) -> dict[str, str]:
    """Keeps unknown keywords for the caller to pass over, so that the list can grow."""
    values: dict[str, str] = {}
    position = 1
    for entry in text.split(","):
        keyword, equals, value = (part.strip() for part in entry.partition("="))
        if keyword in values:
            raise QfleetError(Code.IVALREQ, f"{keyword!r} is repeated at position {position} of extend")
        if keyword and equals:
            values[keyword] = value
        elif entry.strip():
            raise QfleetError(Code.IVALREQ, f"expected keyword=value at position {position} of extend")
        position += len(entry) + 1
    return values
