"""reclaim: takes jobs back from a server that is lost for good."""

from qfleet.frontend.failures import CommandFailed, UsageError
from qfleet.frontend.invocation import Invocation
from qfleet.frontend.job_control import act_on_jobs
from qfleet.frontend.options import parse_options

HELP = """
usage: qfleet reclaim --from SERVER --accept-risk [JOB...]

For managers. Takes back jobs that are at, or on their way to, a server that will never return. They
come back held; qrls lets them run. A job may have run there already, and may be running still. With
no JOB, it frees the nodes that the server had claimed from its siblings. For a server that is only
down, wait: its moves resume by themselves.

Example: qfleet reclaim --from west --accept-risk 1000.east
"""


async def run(invocation: Invocation) -> int:
    options = parse_options(invocation.arguments, long=["from=", "accept-risk"])
    lost = options.get("--from")
    if not lost:
        raise UsageError("name the lost server with --from")
    if "--accept-risk" not in options:
        raise CommandFailed(
            f"a job may have run at {lost} already, and may run twice if {lost} ever returns; "
            "add --accept-risk to go on"
        )
    session = invocation.session

    async def reclaim(job: str) -> None:
        await session.reclaim(job, lost)
        await session.free_nodes(lost, job)

    if options.operands:
        return await act_on_jobs(invocation, options.operands, reclaim)
    await session.free_nodes(lost, None)
    return 0
