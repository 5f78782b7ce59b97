"""Real fleets for tests, yours as well as qfleet's own. See docs/testing.md."""

from qfleet.testing.fleet import Fleet
from qfleet.testing.waiting import wait_until

__all__ = ["Fleet", "wait_until"]
