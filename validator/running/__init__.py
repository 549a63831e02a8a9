"""The parts of a run that `validator.runner` puts in order."""
