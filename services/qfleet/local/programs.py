"""Finding the programs that a local fleet runs. Distributions keep both servers off a user's PATH."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from qfleet.local.errors import LocalError

OLDEST_NATS = (2, 9, 10)
OLDEST_POSTGRES = (15,)

_SYSTEM_DIRECTORIES = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin")
_POSTGRES_DIRECTORIES = ("lib/postgresql/*/bin", "pgsql-*/bin")


def find_nats() -> Path:
    for program, version in _installed("nats-server"):
        if version >= OLDEST_NATS:
            return program
    raise _missing("nats-server 2.9.10 or later", "nats-server")


def find_postgres(major: int | None = None) -> Path:
    """The directory of `postgres` and `initdb`. Existing data needs the `major` version that made it."""
    versioned = [path for pattern in _POSTGRES_DIRECTORIES for path in Path("/usr").glob(pattern)]
    for program, version in _installed("postgres", *sorted(versioned, reverse=True)):
        if version >= OLDEST_POSTGRES and major in (None, version[0]):
            return program.resolve().parent
    if major:
        raise _missing(f"PostgreSQL {major}, which made this fleet's databases,", f"postgresql-{major}")
    raise _missing("PostgreSQL 15 or later", "postgresql")


def launcher_command() -> list[str]:
    """The installed `qfleet` script. A `#!` line cannot hold a long path or a space, so Python is named."""
    for distribution in metadata.distributions(name="qfleet"):
        for file in distribution.files or ():
            if file.parts[-2:] == ("bin", "qfleet"):
                return [sys.executable, os.path.normpath(str(file.locate()))]
    raise LocalError("the `qfleet` script is not installed; install the package with pip")


def _installed(name: str, *also_in: Path) -> list[tuple[Path, tuple[int, ...]]]:
    directories = (*os.get_exec_path(), *_SYSTEM_DIRECTORIES, *map(str, also_in))
    found = filter(None, (shutil.which(name, path=directory) for directory in directories))
    return [
        (program, _version(program)) for program in dict.fromkeys(Path(path).absolute() for path in found)
    ]


def _version(program: Path) -> tuple[int, ...]:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"\d+(\.\d+)*", said)
    return tuple(map(int, found[0].split("."))) if found else ()


def _missing(what: str, package: str) -> LocalError:
    return LocalError(f"{what} is not installed. On Debian or Ubuntu: sudo apt-get install {package}")
