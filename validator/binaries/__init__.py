"""Reads what an environment's binaries need and which GPUs they were compiled for, without running any of them."""
