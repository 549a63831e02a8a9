"""Makes a measured cell into a self-contained image."""
