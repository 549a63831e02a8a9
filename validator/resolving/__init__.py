"""From a cell to its image and its lock."""
