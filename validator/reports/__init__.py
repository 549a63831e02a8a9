"""Reports on disk, their merging, exit codes and formats. Nothing here touches a network, an engine or a GPU."""
