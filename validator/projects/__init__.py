"""Reads the files that a project already has: Dockerfiles, dependency files and workflows. It never changes them."""
