"""Workloads of production size, and how they are timed. docs/speed.md describes the method."""
