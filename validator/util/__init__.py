"""Small helpers that know nothing of GPUs."""
