"""The examples that ship inside the package. A checkout also shows them as deploy/examples."""

from pathlib import Path

_EXAMPLES = Path(__file__).parent / "examples"

DEFAULT_FLEET = _EXAMPLES / "FLEET.toml"
EXAMPLE_JOBS = _EXAMPLES / "jobs"
