"""Owns a server's jobs and queues, and is the only judge of capacity on its nodes."""
