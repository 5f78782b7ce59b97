"""Idempotency: the answer to each change is stored under its token, so that a repeat gets it again."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec

from qfleet.runtime.tables import Journal, Table
from qfleet_schemas import codec
from qfleet_schemas.errors import TRY_AGAIN, Code, Error, QfleetError
from qfleet_schemas.identity import Sender
from qfleet_schemas.message import Change, Message, Record

Reply = TypeVar("Reply", bound=Message)

TOKEN_LIFETIME = 24 * 3600


class Receipt(Record, frozen=True, kw_only=True):
    """`key` stands for a token in its scope, and `fingerprint` for the request that used it."""

    key: str
    fingerprint: str

    @staticmethod
    def of(sender: Sender, request: Change) -> "Receipt":
        scope = (sender, request.user, type(request).__name__, request.token, request.redirects)
        return Receipt(key=_hash(scope), fingerprint=_hash(request))


class Answer(Record, frozen=True, kw_only=True):
    receipt: Receipt
    reply: msgspec.Raw


class Answers(Table[str, Answer]):
    """Holds only the answers that the transaction in hand may need; its writer fetches those first."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal, Answer, lambda answer: answer.receipt.key)

    def once(self, receipt: Receipt, reply_type: Any, decide: Callable[[], Reply]) -> Reply | Error:
        """The recorded answer, or else the decision's, which is then recorded. A refusal is one too."""
        if earlier := self.get(receipt.key):
            if earlier.receipt != receipt:
                raise QfleetError(Code.IVALREQ, "`token` was already used for a different request")
            return cast("Reply | Error", codec.decode(bytes(earlier.reply), reply_type))
        reply = outcome_of(self._journal, decide)
        self.record(receipt, reply)
        return reply

    def record(self, receipt: Receipt, reply: Message) -> None:
        """Also replaces a provisional answer with the final one."""
        self.put(Answer(receipt=receipt, reply=msgspec.Raw(codec.encode(reply))))


def outcome_of(journal: Journal, decide: Callable[[], Reply]) -> Reply | Error:
    """Turns a refusal into a value that can be stored, undoing whatever the decision had begun."""
    try:
        with journal.all_or_nothing():
            return decide()
    except QfleetError as refusal:
        if refusal.code in TRY_AGAIN:
            raise
        return refusal.as_reply()


def unless_refused(outcome: Reply | Error) -> Reply:
    """The way back: raises a refusal once it is stored."""
    if isinstance(outcome, Error):
        raise QfleetError.from_reply(outcome)
    return outcome


def _hash(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value), digest_size=16).hexdigest()
