"""Compatibility facts as data, and look-ups. Indexes and registries are the truth; these tables are the fallback."""
