"""Runs the `pbsdsh` tasks that a mother superior asks for, which may be this very mom.

guest_table   answers the requests, and asks the batch server which runs belong here
guest         one run on this host, and its open calls
task          one task, under a supervisor like a job's
outbox        what a call's tasks have written, until it has been read

A task's output passes through its mom, so a task is of no use without the mom that started it. The next
mom ends it.
"""
