"""What qfleet's services and outside programs say to each other. Imports only msgspec."""
