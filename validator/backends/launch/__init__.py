"""What every backend needs to start a probe: its archive, the machine's GPUs, and child processes."""
