"""Seeded random cases that look for wrong results. docs/sweep.md describes the method."""
