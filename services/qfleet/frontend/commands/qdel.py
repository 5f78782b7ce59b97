"""qdel: ends jobs."""

from functools import partial

from qfleet.frontend.invocation import Invocation
from qfleet.frontend.job_control import act_on_jobs
from qfleet.frontend.options import parse_options

HELP = """
usage: qdel [-W force] JOB...

Ends jobs, wherever they are. A running job's whole process tree is killed.

  -W force   finish a running job without waiting for its node (managers only)

Example: qdel 1000.east 2000
"""


async def run(invocation: Invocation) -> int:
    options = parse_options(invocation.arguments, "W:", unsupported="x")
    options.refuse_values_but("-W", "force")
    delete = partial(invocation.session.delete, force="-W" in options)
    return await act_on_jobs(invocation, options.operands, delete)
