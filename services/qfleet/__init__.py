"""qfleet joins batch clusters into one fleet. `qfleet.client` and `qfleet.testing` are the public API."""

__version__ = "0.1.0"
