"""qrun: starts jobs now, on any server's nodes."""

from functools import partial

from qfleet.frontend.failures import CommandFailed, UsageError, one_status_for_refusals
from qfleet.frontend.invocation import Invocation
from qfleet.frontend.job_control import act_on_jobs
from qfleet.frontend.options import Options, parse_options
from qfleet.pbs.extend import parse_extend
from qfleet_schemas.errors import QfleetError

HELP = """
usage: qrun [-a] [-H VNODES] [--extend KEY=VALUE,...] JOB...

Starts waiting jobs now, first moving each to the server that owns its first node. For managers.
A node is never overbooked: a job that does not fit is refused, and stays where it was.

  -a         do not wait for a move to end; qstat shows the outcome
  -H VNODES  where to run, as w1, w1+w2 or (w1:ncpus=2)+(w2:ncpus=2); otherwise the scheduler chooses
  --extend   on_server=NAME[:PORT] names the server to run on

Example: qrun -H '(w1:ncpus=1)' 1000.east
"""

_BAD_USAGE, _REFUSED = 1, 2


async def run(invocation: Invocation) -> int:
    options = _read_options(invocation)
    extend = ",".join(options.all("--extend"))
    try:
        keywords = parse_extend(extend)
    except QfleetError as error:
        raise CommandFailed(str(error), _REFUSED) from None
    for keyword in keywords:
        if keyword != "on_server":
            await invocation.complain(f"warning: the extend keyword '{keyword}' has no effect")
    start = partial(
        invocation.session.run, exec_vnode=options.get("-H") or "", extend=extend, wait="-a" not in options
    )
    return one_status_for_refusals(await act_on_jobs(invocation, options.operands, start), _REFUSED)


def _read_options(invocation: Invocation) -> Options:
    try:
        options = parse_options(invocation.arguments, "aH:", ["extend="])
    except UsageError as error:
        raise UsageError(str(error), _BAD_USAGE) from None
    if options.get("-H") in ("", "-"):
        raise UsageError("option -H needs the vnodes to run on", _BAD_USAGE)
    if not options.operands:
        raise UsageError("name at least one job", _BAD_USAGE)
    return options
