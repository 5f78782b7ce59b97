"""Endpoints for tasks. Moms serve them, so a node's name stands in the place of a server's."""

from qfleet_schemas import tasks
from qfleet_schemas.endpoints import _call
from qfleet_schemas.identity import Role
from qfleet_schemas.message import Done

TASK_OPEN = _call("task.open", Role.MOM, tasks.OpenCall, tasks.Ticket, Role.MOM)
TASK_START = _call("task.start", Role.MOM, tasks.StartTasks, Done, Role.MOM)
TASK_READ = _call("task.read", Role.MOM, tasks.ReadTasks, tasks.TaskEvents, Role.MOM)
TASK_END = _call("task.end", Role.MOM, tasks.EndCalls, Done, Role.MOM)
