"""Endpoints for tasks."""
