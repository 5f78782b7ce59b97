"""A measurement, and the target that it is held to."""

import statistics
import time
from typing import NamedTuple


class Figure(NamedTuple):
    what: str
    samples: list[float]
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self):
        median = statistics.median(self.samples)
        return (self.at_least or 0) <= median <= (self.at_most or median)

    def __str__(self):
        def shown(value):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

        value = f"{shown(statistics.median(self.samples))}{self.unit}"
        spread = f"{shown(min(self.samples))} to {shown(max(self.samples))}" if self.samples[1:] else ""
        target = f"<= {self.at_most}" if self.at_most else f">= {self.at_least}" if self.at_least else ""
        return f"{self.what:<52}{value:>10}  {spread:<18}{target:<9}{'' if self.met else 'MISSED'}".rstrip()


def timed(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began
