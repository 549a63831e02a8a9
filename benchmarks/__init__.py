"""`make bench`. docs/measurements.md has the figures and the method."""
