"""Reads a matrix file and expands it into cells. Nothing here touches a network, an engine or a GPU."""
