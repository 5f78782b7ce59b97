"""The example fleet and jobs that ship with qfleet."""

from pathlib import Path

DIRECTORY = Path(__file__).parent
DEFAULT_FLEET = DIRECTORY / "FLEET.toml"
