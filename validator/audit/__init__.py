"""Predicts where an image, a wheel or a file can run, from the inventory of its binaries."""
