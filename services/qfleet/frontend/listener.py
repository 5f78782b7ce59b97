"""A frontend's socket, and the lock that says whose it is."""

import os
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from qfleet.runtime.file_locks import stand_by_for_lock

_BACKLOG = 1024
_UCRED = struct.Struct("iII")


@asynccontextmanager
async def listening(sockets: Path, server: str, *, is_default: bool) -> AsyncIterator[socket.socket]:
    """Stands by while another copy lives. A socket found once the lock is ours is a dead copy's."""
    name = f"{server}.sock"
    with ExitStack() as stack:
        directory = _open_directory(sockets)
        stack.callback(os.close, directory)
        lock = os.open(f"{server}.lock", os.O_RDWR | os.O_CREAT, 0o600, dir_fd=directory)
        stack.callback(os.close, lock)
        await stand_by_for_lock(lock)

        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM))
        _remove(name, directory)
        # A socket address holds 107 bytes; by way of the open directory, any depth fits.
        listener.bind(f"/proc/self/fd/{directory}/{name}")
        stack.callback(_remove, name, directory)
        os.chmod(name, 0o666, dir_fd=directory)
        listener.listen(_BACKLOG)
        listener.setblocking(False)
        if is_default:
            _remove("default", directory)
            os.symlink(name, "default", dir_fd=directory)
        yield listener


def peer_uid(connection: socket.socket) -> int:
    """Who connected, on the kernel's word."""
    _, uid, _ = _UCRED.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
    return int(uid)


def _open_directory(sockets: Path) -> int:
    with suppress(FileExistsError):
        sockets.mkdir()
        sockets.chmod(0o755)  # whatever the umask: every user comes in through here
    return os.open(sockets, os.O_RDONLY | os.O_DIRECTORY)


def _remove(name: str, directory: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=directory)
