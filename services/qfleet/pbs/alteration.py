"""qalter's options, which are those of qsub that can still change."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from qfleet.pbs.qsub_arguments import Option, UsageError
from qfleet.pbs.qsub_options import JobOptions, Submitter
from qfleet.pbs.select import CHUNK_RESOURCES
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.job_requests import Alteration
from qfleet_schemas.jobs import JobSpec

LETTERS = frozenset("AlNpPr")


class Alterations:
    """What the options ask for. `-l ncpus=2` and its like change a job's only chunk, so they need the job."""

    def __init__(self, given: Iterable[Option]) -> None:
        options = JobOptions(Submitter(b"/", {}, ""))
        for option in given:
            if option.letter not in LETTERS:
                raise QfleetError(Code.NOSUP, f"-{option.letter} cannot be altered")
            options.apply(option)
        asked: dict[str, Any] = options.fields | options.resources
        if not asked:
            raise UsageError("name something to alter")
        self._of_chunk = {name: asked.pop(name) for name in CHUNK_RESOURCES if name in asked}
        # For a field, None means "leave it", so an empty -A or -P is sent as such.
        asked.update((name, "") for name, value in list(asked.items()) if value is None)
        self._plain = Alteration(**asked)

    @property
    def needs_job(self) -> bool:
        return bool(self._of_chunk)

    def for_job(self, spec: JobSpec | None) -> Alteration:
        if spec is None or not self._of_chunk:
            return self._plain
        if self._plain.select or spec.chunk_count > 1:
            raise QfleetError(Code.INVALJOBRESC, f"{next(iter(self._of_chunk))}; move it into select")
        return replace(self._plain, select=(replace(spec.select[0], **self._of_chunk),))
