"""Messages to and from JSON. Whatever is wrong with one becomes an error that names the field."""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec

from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.fields import MAX_PAYLOAD_BYTES, PAGE_BYTES
from qfleet_schemas.message import Message

T = TypeVar("T")


def encode(message: Message) -> bytes:
    try:
        payload = msgspec.json.encode(message)
    except UnicodeEncodeError as error:
        raise QfleetError(Code.IVALREQ, f"{error.object[:80]!a} is not valid UTF-8") from None
    _check_size(payload)
    return payload


def decode(payload: bytes, expected: Any) -> Any:
    """Gives an instance of `expected` (a message type or a union of them), or an `Error`."""
    _check_size(payload)
    try:
        return _decoder(expected).decode(payload)
    except msgspec.DecodeError as error:
        raise QfleetError(Code.IVALREQ, str(error)) from None
    except UnicodeDecodeError:
        raise QfleetError(Code.IVALREQ, "the message is not valid UTF-8") from None
    except RecursionError:
        raise QfleetError(Code.IVALREQ, "the message is nested too deeply") from None


def first_page(items: Iterable[T], budget: int = PAGE_BYTES) -> tuple[T, ...]:
    """As many items as fit in one message, and at least one."""
    page: list[T] = []
    for item in items:
        budget -= len(msgspec.json.encode(item)) + 1
        if page and budget < 0:
            break
        page.append(item)
    return tuple(page)


@cache
def _decoder(expected: Any) -> msgspec.json.Decoder[Any]:
    # msgspec insists on the `type` field only when it has a union to choose from.
    return msgspec.json.Decoder(expected | Error)


def _check_size(payload: bytes) -> None:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise QfleetError(
            Code.IVALREQ, f"the message has {len(payload)} bytes; the limit is {MAX_PAYLOAD_BYTES}"
        )
