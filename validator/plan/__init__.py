"""What a cell would do on a host, from facts alone.

A rule is a function that takes a CellOnHost, and yields each Problem that applies. To add one, list it in `rules.py`.
"""
