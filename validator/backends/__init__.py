"""Where cells are provisioned and probed."""
