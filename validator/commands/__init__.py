"""What each command does, apart from parsing and printing. The command line and the Python API both call these."""
