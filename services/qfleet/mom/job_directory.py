"""The files that a running job needs. They lie outside the spool, which its owner cannot enter.

    /var/tmp/pbs.ID.RANDOM/     the mom's; others may only pass through
        launch, script, nodes   the owner's
        tmp/                    the job's TMPDIR
        undelivered/            output that could not go where it was meant to

The owner cannot replace these entries, and the mom never looks below them: whatever touches a path
that the owner controls runs with the owner's rights.
"""

import asyncio
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL
from urllib.parse import quote

from qfleet.mom import environment
from qfleet.mom.accounts import Account, find_account, system_program
from qfleet.mom.errors import CannotStart
from qfleet.mom.launch import Output, launch_text
from qfleet.pbs.output_paths import output_paths
from qfleet_schemas.jobs import Job

_PARENT = "/var/tmp"
_APPEND = 'if [ -e "$3" ]; then printf "%s\\n" "$1" >>"$3"; else printf "%s\\n" "$1" >>"$2"; fi'
_EMPTY = 'chmod -R u+rwX -- "$1"; rm -rf --one-file-system -- "$1"'
_APPEND_SECONDS, _EMPTY_SECONDS = 10, 600


def new_path(job_id: str) -> str:
    """Nobody can make it first, and another fleet's job with the same id gets a different one."""
    return f"{_PARENT}/pbs.{quote(job_id, safe='')}.{secrets.token_hex(6)}"


class JobDirectory:
    def __init__(self, path: str, job: Job) -> None:
        self._path, self._job = Path(path), job
        self._tmp, self._undelivered = self._path / "tmp", self._path / "undelivered"

    def fill(self, script: bytes, submitted_variables: bytes, cookie: str) -> list[str]:
        """Gives the command that starts the job. Safe to repeat, even while that command runs."""
        account = find_account(self._job.owner)
        launch = self._path / "launch"
        self._path.mkdir(mode=0o700, exist_ok=True)
        if not self._is_ours():
            raise CannotStart(f"{self._path} belongs to another user")
        if not launch.exists():
            for directory in (self._tmp, self._undelivered):
                directory.mkdir(mode=0o700, exist_ok=True)
                _hand_over(directory, account)
            self._write("script", script, account)
            self._write("nodes", environment.node_file(self._job), account)
            self._write(
                "launch.new", self._launch_text(account, script, submitted_variables, cookie), account
            )
            self._path.chmod(0o711)
            (self._path / "launch.new").rename(launch)
        return account.command(system_program("setsid"), "/bin/sh", str(launch))

    async def append_to_stderr(self, line: str) -> None:
        await self._run_as_owner(_APPEND, line, *map(os.fsdecode, self._outputs()[1]), limit=_APPEND_SECONDS)

    async def remove(self) -> None:
        """Leaves only undelivered output."""
        if not self._is_ours():
            return
        for name in ("launch", "launch.new", "script", "nodes"):
            (self._path / name).unlink(missing_ok=True)
        _remove_if_empty(self._undelivered)
        if not _remove_if_empty(self._tmp):
            await self._run_as_owner(_EMPTY, str(self._tmp), limit=_EMPTY_SECONDS)
            with suppress(FileNotFoundError):
                self._tmp.rmdir()
        _remove_if_empty(self._path)

    def _is_ours(self) -> bool:
        """Once a cleaner of old files has removed it, anyone may put something else in its place."""
        try:
            found = self._path.lstat()
        except FileNotFoundError:
            return False
        return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()

    def _launch_text(self, account: Account, script: bytes, submitted_variables: bytes, cookie: str) -> bytes:
        job, nodes = self._job, str(self._path / "nodes")
        command = environment.command_line(job.spec, account, script, bytes(self._path / "script"))
        variables = environment.variables(
            job, account, submitted_variables, cookie=cookie, node_file=nodes, tmpdir=str(self._tmp)
        )
        return launch_text(command, variables, account.home, *self._outputs())

    def _outputs(self) -> tuple[Output, Output]:
        out, err = output_paths(self._job)
        stdout = Output(out, bytes(self._undelivered / "stdout"))
        return stdout, stdout if err == out else Output(err, bytes(self._undelivered / "stderr"))

    def _write(self, name: str, content: bytes, account: Account) -> None:
        path = self._path / name
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o700), "wb") as file:
            file.write(content)
        _hand_over(path, account)

    async def _run_as_owner(self, shell_text: str, *arguments: str, limit: float) -> None:
        account = await asyncio.to_thread(find_account, self._job.owner)
        process = await asyncio.create_subprocess_exec(
            *account.command("/bin/sh", "-c", shell_text, "sh", *arguments),
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            umask=0o077,
            start_new_session=True,
        )
        try:
            await asyncio.wait_for(process.wait(), limit)
        except TimeoutError:
            process.kill()
            raise TimeoutError(f"gave up on {arguments[-1]} after {limit} s") from None


def _hand_over(path: Path, account: Account) -> None:
    if account.uid != os.geteuid():
        os.chown(path, account.uid, account.gid, follow_symlinks=False)


def _remove_if_empty(directory: Path) -> bool:
    try:
        directory.rmdir()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
