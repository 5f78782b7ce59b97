"""Endpoints for handovers, and for changing many nodes at once."""

from qfleet_schemas import handover, nodes
from qfleet_schemas.endpoints import _call
from qfleet_schemas.identity import Role

_REGISTRY, _FRONTEND = Role.NODE_REGISTRY, Role.FRONTEND

NODE_EDIT = _call("node.edit", _REGISTRY, nodes.EditNodes, nodes.NodesEdited, _FRONTEND)
HANDOVER_BEGIN = _call("handover.begin", _REGISTRY, handover.HandOver, handover.HandoverStatus, _FRONTEND)
HANDOVER_CANCEL = _call(
    "handover.cancel", _REGISTRY, handover.CancelHandover, handover.HandoverStatus, _FRONTEND
)
HANDOVER_OFFER = _call("handover.offer", _REGISTRY, handover.OfferHost, handover.HostVerdict, _REGISTRY)
