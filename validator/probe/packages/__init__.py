"""Loads each GPU package in a process of its own, and runs a small operation for the well-known ones."""
