"""`qfleet demo`: the main job on a throwaway fleet, shown as the commands that a person would type."""
