"""`qfleet shims`: `qsub` and the rest under their own names, in a directory that the user picks."""

import os
import shlex
from collections.abc import Collection
from pathlib import Path

from qfleet.local.errors import LocalError
from qfleet.local.files import PUBLIC_DIRECTORY, make_directory, write_file
from qfleet.local.programs import launcher_command

_HEADER = b"#!/bin/sh\n# Written by `qfleet shims`.\n"
# A job's owner may be unable to run the fleet's Python.
_IN_A_JOB = b'[ -r "$QFLEET_PBSDSH" ] && exec /bin/sh "$QFLEET_PBSDSH" "$@"\n'


def run(home: Path, directory: Path, commands: Collection[str]) -> None:
    directory = directory.absolute()
    for command in commands:
        if _is_foreign(directory / command):
            raise LocalError(f"{directory / command} exists and is not a shim; choose another directory")
    launcher = launcher_command()
    default_home = f'[ -n "$QFLEET_HOME" ] || export QFLEET_HOME={shlex.quote(str(home))}'
    make_directory(directory, PUBLIC_DIRECTORY)
    for command in commands:
        lines = f'{default_home}\nexec {shlex.join([*launcher, command])} "$@"\n'
        shortcut = _IN_A_JOB if command == "pbsdsh" else b""
        write_file(directory / command, _HEADER + shortcut + os.fsencode(lines), 0o755)
    print(f'Wrote {", ".join(commands)}. To use them:\n  export PATH={shlex.quote(str(directory))}:"$PATH"')


def _is_foreign(path: Path) -> bool:
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        return file.read(len(_HEADER)) != _HEADER
