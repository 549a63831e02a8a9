"""Runs cells as Kubernetes Jobs, with one backend for each class of GPU nodes."""
