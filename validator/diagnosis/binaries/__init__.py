"""What an inventory of binaries means on one host. A run and an audit share these rules."""
