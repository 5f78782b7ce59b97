"""The Python API. See docs/python.md."""

from qfleet.client.blocking import BlockingClient
from qfleet.client.client import Client
from qfleet.client.session import Listing
from qfleet_schemas.errors import Code, QfleetError, Unreachable
from qfleet_schemas.jobs import Job, JobState

__all__ = ["BlockingClient", "Client", "Code", "Job", "JobState", "Listing", "QfleetError", "Unreachable"]
