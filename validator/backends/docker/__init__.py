"""Cells in containers, through the Docker SDK."""
