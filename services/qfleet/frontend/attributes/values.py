"""What an attribute's value can be. `str()` gives its text; JSON keeps numbers and job lists as such."""

import time
from collections.abc import Mapping


class Moment(int):
    """A time that reads as a date, and stays a number in JSON."""

    def __str__(self) -> str:
        return time.ctime(self)


class CpusByJob(dict[str, int]):
    """A node's jobs. The text has an entry for each cpu in use; JSON lists the ids."""

    def __str__(self) -> str:
        holders = (job for job, cpus in self.items() for _ in range(max(cpus, 1)))
        return ", ".join(f"{job}/{cpu}" for cpu, job in enumerate(holders))


Value = str | int | bool | CpusByJob
Attributes = dict[str, Value]


def those_set(attributes: Mapping[str, Value | None]) -> Attributes:
    """PBS leaves out an attribute that is unset or empty."""
    return {name: value for name, value in attributes.items() if value is not None and value not in ("", {})}
