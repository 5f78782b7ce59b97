"""qhold: keeps jobs from starting."""

from qfleet.frontend.invocation import Invocation
from qfleet.frontend.job_control import act_on_jobs
from qfleet.frontend.options import parse_options

HELP = """
usage: qhold JOB...

Keeps schedulers from starting jobs until qrls releases them.

Example: qhold 1000.east
"""


async def run(invocation: Invocation) -> int:
    options = parse_options(invocation.arguments, unsupported="h")
    return await act_on_jobs(invocation, options.operands, invocation.session.hold)
