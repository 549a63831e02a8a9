"""From evidence to causes and a verdict. Nothing here touches a network, an engine or a GPU."""
