"""The agent on a node: it runs the jobs that its batch server orders, each exactly once.

service, heartbeat, sync     speak to the server
run, outcome                 take one run from its start to its result
spool, journal               remember runs, so that a mom can die at any instant
launch, job_directory        turn a job into files that its owner can run
supervisor, process_tree     start, watch and end its processes
"""
