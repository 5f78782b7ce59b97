"""Jobs, nodes, queues and servers as PBS shows them: attribute names and values, in PBS's order."""
