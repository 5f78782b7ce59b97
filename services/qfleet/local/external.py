"""A NATS server and a PostgreSQL that something else runs for this home, as the test plug-in's containers."""

import msgspec

from qfleet.local.files import PUBLIC_FILE, write_file
from qfleet.local.home import LocalHome
from qfleet_schemas.message import Record


class External(Record, frozen=True, kw_only=True):
    """Both are on loopback, at the ledger's ports. `reload_nats` has NATS read the home's configuration."""

    reload_nats: tuple[str, ...]


def read_external(home: LocalHome) -> External | None:
    if not home.external_file.exists():
        return None
    return msgspec.json.decode(home.external_file.read_bytes(), type=External)


def write_external(home: LocalHome, external: External) -> None:
    write_file(home.external_file, msgspec.json.encode(external), PUBLIC_FILE)
