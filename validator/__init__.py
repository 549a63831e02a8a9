"""Find out which CUDA, cuDNN and torch combinations really work on a driver and GPU."""

from validator import old_names

__version__ = "0.2.0"

old_names.install()
