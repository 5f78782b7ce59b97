"""What a service is told when it starts, and where under QFLEET_HOME it finds that."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from qfleet.runtime.directory import Directory
from qfleet_schemas import subjects
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.fields import Count, Name, NodeName, Size, UserName
from qfleet_schemas.identity import Sender
from qfleet_schemas.message import Record
from qfleet_schemas.nodes import Vnode
from qfleet_schemas.settings import ServerInfo


class MomConfig(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mom on this machine. It measures whatever is left out."""

    node: NodeName
    server: Name
    ncpus: Count | None = None
    mem: Size | None = None
    ngpus: Count | None = None
    vnodes: tuple[Vnode, ...] = ()


class FleetConfig(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds no secrets. The `owner` is a manager everywhere, and may run jobs even if that is root."""

    nats_url: str
    owner: UserName
    servers: tuple[ServerInfo, ...]
    moms: tuple[MomConfig, ...] = ()

    @property
    def directory(self) -> Directory:
        return Directory(self.servers)


@dataclass(frozen=True)
class Home:
    """The directory that holds a machine's configuration, keys, sockets and state."""

    path: Path

    @classmethod
    def find(cls, path: str | os.PathLike[str] | None = None) -> Self:
        return cls(Path(path or os.environ.get("QFLEET_HOME") or Path.home() / ".qfleet").absolute())

    @property
    def config_file(self) -> Path:
        return self.path / "fleet.json"

    @property
    def secrets(self) -> Path:
        return self.path / "secrets"

    @property
    def sockets(self) -> Path:
        """Holds `<server>.sock` for each frontend, and `default`, a link to the first server's."""
        return self.path / "sockets"

    def seed_file(self, sender: Sender) -> Path:
        return (
            self.secrets / "keys" / subjects.to_token(sender.site) / f"{subjects.to_token(sender.name)}.seed"
        )

    def database_url_file(self, server: str) -> Path:
        return self.secrets / "databases" / f"{server}.url"

    def spool(self, site: str, node: str) -> Path:
        return self.path / "spool" / site / node

    def read_config(self) -> FleetConfig:
        try:
            return msgspec.json.decode(self.config_file.read_bytes(), type=FleetConfig)
        except FileNotFoundError:
            raise QfleetError(Code.NOSERVER, f"{self.path} holds no fleet; run `qfleet up`") from None
        except (OSError, msgspec.DecodeError) as error:
            raise QfleetError(Code.SYSTEM, f"cannot read {self.config_file}: {error}") from None
