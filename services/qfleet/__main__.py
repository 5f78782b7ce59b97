"""`python -m qfleet`: the commands that run in the caller's own process."""

import sys

from qfleet.local.cli import main

sys.exit(main(sys.argv[1:]))
