"""A test fleet's life, from an empty directory to nothing left behind."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from qfleet.local.scratch import scratch_home
from qfleet.testing.containers import running_containers
from qfleet.testing.fleet import Fleet


@contextmanager
def throwaway_fleet(toml: str, *, in_containers: bool) -> Iterator[Fleet]:
    with scratch_home("qfleet-test-") as home, ExitStack() as cleanup:
        fleet = Fleet(home.path, cleanup.enter_context(running_containers(home)) if in_containers else {})
        cleanup.callback(fleet.close)
        fleet.up(toml)
        yield fleet
