"""From requirements and hosts to the versions that run."""
