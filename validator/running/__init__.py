"""The stages of a run. `runner.py` takes every cell through them."""
