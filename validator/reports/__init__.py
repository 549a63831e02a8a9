"""The result model and its formats. Nothing here touches a network, an engine or a GPU."""
