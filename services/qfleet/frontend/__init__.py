"""The service that runs people's commands for the `qfleet` launcher. See docs/commands.md."""
