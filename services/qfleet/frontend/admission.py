"""Shares out connections and memory, so that one user cannot take them all."""

from collections import Counter
from dataclasses import dataclass

from qfleet.frontend.channel import MAX_READ_BYTES, BadFrame

MAX_COMMANDS = 512
MAX_COMMANDS_PER_USER = 128
MAX_BYTES_PER_USER = 2 * MAX_READ_BYTES
MAX_BYTES = 2 * MAX_BYTES_PER_USER
FREE_BYTES = 256 * 1024
"""A frame of this size always gets in, so everyday commands go on whatever others hold."""


@dataclass
class Seat:
    uid: int
    charged: int = 0


class Admission:
    def __init__(self) -> None:
        self._commands: Counter[int] = Counter()
        self._bytes: Counter[int] = Counter()

    def enter(self, uid: int) -> Seat | None:
        if self._commands[uid] >= MAX_COMMANDS_PER_USER or self._commands.total() >= MAX_COMMANDS:
            return None
        self._commands[uid] += 1
        return Seat(uid)

    def reserve(self, seat: Seat, size: int) -> None:
        """A command is charged for its largest frame until it leaves."""
        extra = size - seat.charged
        if size <= FREE_BYTES or extra <= 0:
            return
        if self._bytes[seat.uid] + extra > MAX_BYTES_PER_USER or self._bytes.total() + extra > MAX_BYTES:
            raise BadFrame(f"the frontend has no room for {size} more bytes just now; try again")
        self._bytes[seat.uid] += extra
        seat.charged = size

    def leave(self, seat: Seat) -> None:
        self._commands -= Counter({seat.uid: 1})
        self._bytes -= Counter({seat.uid: seat.charged})
