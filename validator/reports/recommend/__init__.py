"""Which cell to ship. Nothing here touches a network, an engine or a GPU."""
