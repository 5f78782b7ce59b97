"""Endpoints for handovers."""
