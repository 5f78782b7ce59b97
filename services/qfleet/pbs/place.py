"""Place statements: `[arrangement][:sharing]`, in either order."""

from typing import Any

from qfleet.pbs.values import bad_value, quoted
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.jobs import Place

_FIELD_OF_WORD = {
    **dict.fromkeys(("free", "pack", "scatter", "vscatter"), "arrangement"),
    **dict.fromkeys(("shared", "excl", "exclhost"), "sharing"),
}


def parse_place(text: str) -> Place:
    fields: dict[str, Any] = {}
    for term in text.split(":", 2):
        word = term.strip().lower()
        if word.startswith("group="):
            raise QfleetError(Code.NOSUP, f"{quoted(term)}: nodes cannot be grouped in a place statement")
        if word not in _FIELD_OF_WORD:
            raise bad_value(term, f"is not one of {', '.join(_FIELD_OF_WORD)}")
        if _FIELD_OF_WORD[word] in fields:
            raise bad_value(text, f"gives the {_FIELD_OF_WORD[word]} twice")
        fields[_FIELD_OF_WORD[word]] = word
    return Place(**fields)


def format_place(place: Place) -> str:
    if place.sharing is None:
        return place.arrangement
    return place.sharing if place.arrangement == "free" else f"{place.arrangement}:{place.sharing}"
