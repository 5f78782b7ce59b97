"""Replays a workload log as real jobs. Only `player` does I/O."""
