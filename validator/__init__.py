"""Find out which CUDA, cuDNN and torch combinations really work on a driver and GPU."""

__version__ = "0.2.0"
