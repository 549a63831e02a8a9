"""What changed between two runs. Nothing here touches a network, an engine or a GPU."""
