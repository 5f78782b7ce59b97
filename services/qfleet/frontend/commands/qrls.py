"""qrls: lifts holds."""

from qfleet.frontend.invocation import Invocation
from qfleet.frontend.job_control import act_on_jobs
from qfleet.frontend.options import parse_options

HELP = """
usage: qrls JOB...

Releases jobs that qhold or qsub -h has held.

Example: qrls 1000.east
"""


async def run(invocation: Invocation) -> int:
    options = parse_options(invocation.arguments, unsupported="h")
    return await act_on_jobs(invocation, options.operands, invocation.session.release)
