"""What every service stands on: the bus, the database, feeds, configuration and the life cycle."""
