"""Reads the files of a container image, from a registry or an archive, without running or unpacking it."""
