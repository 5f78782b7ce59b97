"""A whole fleet on one machine, and the commands that run in the caller's own process."""
