"""Records a server's own nodes, and caches those of the whole fleet."""
