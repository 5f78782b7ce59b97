"""What a supervisor turns into when its job has exited and the mom that spawned it is gone.

It ends what the job left behind, as that mom would have. It runs with the standard library alone.
"""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from qfleet.mom import processes
from qfleet.mom.journal import Journal
from qfleet.mom.process_tree import ProcessTable, end_descendants

_STDOUT = 1


def main() -> None:
    supervisor = processes.parse_stat(processes.read_stat(os.getpid()))
    already_warned = Journal(Path(f"/proc/self/fd/{_STDOUT}")).read().stopped_with is not None
    asyncio.run(end_descendants(ProcessTable(), supervisor, warn=not already_warned))
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os.write(_STDOUT, b"cleared " + processes.read_stat(os.getpid()))


if __name__ == "__main__":
    main()
