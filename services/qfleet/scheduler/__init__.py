"""Proposes placements for waiting jobs. It stores nothing, and batch servers have the last word."""
