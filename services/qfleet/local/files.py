"""Writing under the home: whole or not at all, and with modes that do not depend on the umask."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

PUBLIC_FILE, PRIVATE_FILE = 0o644, 0o600
PUBLIC_DIRECTORY, PRIVATE_DIRECTORY = 0o755, 0o700


def make_directory(path: Path, mode: int) -> None:
    """Makes it and its missing parents. A directory that is already there keeps its mode."""
    if not path.is_dir():
        make_directory(path.parent, mode)
        path.mkdir(mode, exist_ok=True)
        path.chmod(mode)


def write_file(path: Path, content: bytes, mode: int, *, durable: bool = True) -> None:
    if path.is_file() and path.read_bytes() == content:
        return
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            if durable:
                os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if durable:
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_secret(path: Path, secret: str) -> None:
    make_directory(path.parent, PRIVATE_DIRECTORY)
    write_file(path, secret.encode(), PRIVATE_FILE)


def lasting_secret(path: Path, make: Callable[[], str]) -> str:
    """The secret at `path`, which is made the first time."""
    if not path.exists():
        write_secret(path, make())
    return path.read_text()
