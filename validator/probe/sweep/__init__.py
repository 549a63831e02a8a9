"""Seeded random cases that look for wrong results. docs/checks.md describes the method."""
