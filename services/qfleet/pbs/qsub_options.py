"""What each of qsub's options means. Options are applied in order, so a later one overrides an earlier."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from qfleet.pbs.qsub_arguments import Option, UsageError
from qfleet.pbs.resource_list import layout, parse_resource_list
from qfleet.pbs.values import bad_value, parse_bool, parse_integer, parse_text, quoted
from qfleet.pbs.variables import parse_variable_list
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.fields import JOB_NAME_PATTERN, MAX_PATH, MAX_QUEUE_NAME, QUEUE_NAME_PATTERN
from qfleet_schemas.jobs import JobSpec

MAX_NAME_BYTES = 236
"""Leaves room in a file name for `.o` and the job's number."""

_HOST_PREFIX = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.-]*+):(.*)", re.DOTALL)


@dataclass(frozen=True)
class Submitter:
    """Where qsub was run."""

    workdir: bytes
    environ: Mapping[bytes, bytes]
    host: str


@dataclass
class JobOptions:
    """The options so far. `fields` go straight into the `JobSpec`."""

    submitter: Submitter
    fields: dict[str, Any] = field(default_factory=dict)
    resources: dict[str, Any] = field(default_factory=dict)
    resource_lines: dict[str, int | None] = field(default_factory=dict)
    variables: dict[bytes, bytes] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    queue: str | None = None
    server: str | None = None
    mail_points: str | None = None
    mail_users: str | None = None
    path_warnings: dict[str, str | None] = field(default_factory=dict)

    def apply(self, option: Option, line: int | None = None) -> None:
        """`line` is that of the directive, if the option came from one."""
        if option.letter == "l":
            resources = parse_resource_list(option.value)
            self.resources |= resources
            self.resource_lines |= dict.fromkeys(resources, line)
            return
        try:
            self._set(option.letter, option.value, line)
        except QfleetError as error:
            if error.code is not Code.BADATVAL:
                raise
            raise UsageError(f"illegal -{option.letter} value: {error.detail}") from None

    def spec(self) -> JobSpec:
        select, place = layout(self.resources, self.resource_lines)
        return JobSpec(
            select=select,
            place=place,
            walltime=self.resources.get("walltime"),
            workdir=self.submitter.workdir,
            submit_host=self.submitter.host,
            **self.fields,
        )

    def warnings(self) -> list[str]:
        warnings = [warning for warning in self.path_warnings.values() if warning]
        if self.mail_points != "n" and (self.mail_points or self.mail_users):
            warnings.append("-m and -M have no effect: no mail will be sent")
        return warnings

    def _set(self, letter: str, value: str, line: int | None) -> None:
        match letter:
            case "N":
                self.fields["name"] = _parse_job_name(value)
            case "q":
                self.queue, self.server = _parse_destination(value)
            case "o" | "e":
                path, warning = _parse_output_path(value, self.submitter)
                self.fields["stdout" if letter == "o" else "stderr"] = path
                self.path_warnings[letter] = warning and f"-{letter} {quoted(value)}: {warning}"
            case "j":
                self.fields["join"] = _matching(value, "oe|eo|n", "is not oe, eo or n")
            case "p":
                self.fields["priority"] = parse_integer(value, -1024, 1023)
            case "r":
                self.fields["rerunnable"] = parse_bool(value)
            case "S":
                shell = _matching(value, "/[^@,]+", "is not one absolute path, without @host")
                self.fields["shell"] = _encode_path(shell)
            case "A" | "P":
                self.fields["account" if letter == "A" else "project"] = parse_text(value) or None
            case "v":
                self.variables |= parse_variable_list(value, self.submitter.environ)
            case "m":
                self.mail_points = _matching(value, "n|[abej]+", "is neither n nor letters from abej")
            case "M":
                self.mail_users = value
            case "C" if line is not None:
                raise UsageError("-C works only on the command line")
            case _:
                self.flags.add(letter)


def name_after_script(path: str) -> str:
    """The job's name when it is given none. A file's name may hold what a job's may not."""
    basename = PurePosixPath(path).name
    name = "".join(letter if letter.isprintable() and letter != " " else "_" for letter in basename)
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "STDIN"


def _matching(text: str, pattern: str, complaint: str) -> str:
    if not re.fullmatch(pattern, text):
        raise bad_value(text, complaint)
    return text


def _parse_job_name(text: str) -> str:
    if not re.match(JOB_NAME_PATTERN, text) or len(parse_text(text).encode()) > MAX_NAME_BYTES:
        raise bad_value(text, f"is not a name of 1 to {MAX_NAME_BYTES} bytes, without spaces or /")
    return text


def _parse_destination(text: str) -> tuple[str | None, str | None]:
    queue, at, server = text.partition("@")
    if not (server if at else queue):
        raise bad_value(text, "is not queue, queue@server or @server")
    if queue and not re.match(QUEUE_NAME_PATTERN, queue):
        rule = f"a letter, then up to {MAX_QUEUE_NAME - 1} letters, digits, _ or -"
        raise QfleetError(Code.UNKQUE, f"{quoted(queue)}; a queue's name is {rule}")
    return queue or None, server or None


def _parse_output_path(text: str, submitter: Submitter) -> tuple[bytes, str | None]:
    """The absolute path, and a warning if it may not be the one that was meant."""
    path, warning = text, None
    if prefixed := _HOST_PREFIX.fullmatch(text):
        host, path = prefixed.groups()
        if not path.startswith("/"):
            raise bad_value(text, "is ambiguous; write host:/absolute/path, or ./ before a name with a colon")
        if host.partition(".")[0] not in ("localhost", submitter.host.partition(".")[0]):
            warning = f"the job's node writes this path itself, and copies nothing to {host}"
    if not path:
        raise bad_value(text, "is not a path")
    if "$" in path or path.startswith("~"):
        warning = "variables and ~ are not expanded"
    absolute = str(PurePosixPath(submitter.workdir.decode(errors="surrogateescape"), path))
    if path.rpartition("/")[2] in ("", ".", ".."):
        absolute = absolute.rstrip("/") + "/"
    return _encode_path(absolute), warning


def _encode_path(path: str) -> bytes:
    encoded = path.encode(errors="surrogateescape")
    if len(encoded) > MAX_PATH:
        raise bad_value(path, f"is longer than {MAX_PATH} bytes")
    return encoded
