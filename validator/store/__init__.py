"""The store of unpacked wheels, which cells share."""
