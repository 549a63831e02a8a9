"""What is known about GPU libraries, as data. It is bundled into the probe, so it needs only the standard library."""
