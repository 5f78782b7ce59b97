"""The mother superior's side of `pbsdsh`.

pbsdsh.sh, caller   the command that a job runs, and the mom's end of its pipes
options, plan       which tasks a command line asks for
coordinator         answers one run's calls, and ends its tasks when the run ends
call, sister        carry out one call, and speak to one host for it
"""
