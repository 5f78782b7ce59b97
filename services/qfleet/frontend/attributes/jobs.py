"""A job's attributes. A job that has moved shows its true state, and the `server` that holds it."""

import time

from qfleet.frontend.attributes.values import Attributes, those_set
from qfleet.pbs.durations import format_duration
from qfleet.pbs.exec_vnode import format_exec_host, format_exec_vnode
from qfleet.pbs.output_paths import output_paths
from qfleet.pbs.place import format_place
from qfleet.pbs.select import format_select
from qfleet.pbs.sizes import format_size
from qfleet_schemas.jobs import Exit, Job, JobState, Result, Run

STATE_LETTERS = {
    JobState.QUEUED: "Q",
    JobState.HELD: "H",
    JobState.TRANSIT: "T",
    JobState.RUNNING: "R",
    JobState.FINISHED: "F",
}


def job_attributes(job: Job, reason: str | None, now: float) -> Attributes:
    """`reason` is the scheduler's, for a job that waits."""
    spec, run, result, total = job.spec, job.run, job.result, job.spec.total
    host = spec.submit_host or job.origin
    stdout, stderr = output_paths(job)
    used = seconds_run(job, now)
    return those_set(
        {
            "Job_Name": spec.name,
            "Job_Owner": f"{job.owner}@{host}",
            "resources_used.cput": format_duration(result.cput) if run and result else None,
            "resources_used.ncpus": sum(slot.ncpus for slot in run.slots) if run else None,
            "resources_used.walltime": None if used is None else format_duration(used),
            "job_state": STATE_LETTERS[job.state],
            "queue": job.queue,
            "server": job.server,
            "Account_Name": spec.account,
            "ctime": time.ctime(job.created),
            "Error_Path": f"{host}:{_path(stderr)}",
            "exec_host": format_exec_host(run.slots) if run else None,
            "exec_vnode": format_exec_vnode(run.slots) if run else None,
            "Hold_Types": "u" if job.held else "n",
            "Join_Path": spec.join,
            "mtime": time.ctime(job.modified),
            "Output_Path": f"{host}:{_path(stdout)}",
            "Priority": spec.priority,
            "Rerunable": spec.rerunnable,
            "Resource_List.mem": format_size(total.mem) if total.mem else None,
            "Resource_List.ncpus": total.ncpus,
            "Resource_List.ngpus": total.ngpus or None,
            "Resource_List.nodect": spec.chunk_count,
            "Resource_List.place": format_place(spec.place),
            "Resource_List.select": format_select(spec.select),
            "Resource_List.walltime": None if spec.walltime is None else format_duration(spec.walltime),
            "stime": time.ctime(run.started) if run else None,
            "session_id": run.session_id if run else None,
            "Shell_Path_List": _path(spec.shell) if spec.shell else None,
            "comment": job_comment(job, reason),
            "run_count": job.run_count or None,
            "Stageout_status": int(result.output_delivered) if run and result else None,
            "Exit_status": result.exit_status if result else None,
            "project": spec.project or "_pbs_project_default",
            "Submit_Host": spec.submit_host,
        }
    )


def seconds_run(job: Job, now: float) -> float | None:
    if job.run is None:
        return None
    return job.result.walltime if job.result else max(now - job.run.started, 0)


def job_comment(job: Job, reason: str | None) -> str | None:
    if job.result is None:
        return _start(job.run) if job.run else reason
    ending = _ending(job, job.result)
    story = f"{_start(job.run)} and {ending}" if job.run else f"Job {ending} before it ran"
    return f"{story}: {job.result.note}" if job.result.note else story


def _start(run: Run) -> str:
    started = time.strftime("%a %b %d at %H:%M", time.localtime(run.started))
    return f"Job run at {started} on {format_exec_vnode(run.slots)}"


def _ending(job: Job, result: Result) -> str:
    if job.deleted_by:
        return f"terminated by {job.deleted_by}@{job.origin}"
    if result.exit_status == Exit.WALLTIME:
        return "exceeded resource walltime"
    return "failed" if result.exit_status else "finished"


def _path(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
