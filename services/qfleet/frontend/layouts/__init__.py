"""PBS's listings, as pure functions that give one line at a time."""
