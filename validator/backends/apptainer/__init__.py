"""The Apptainer backend, for hosts with no Docker and no root."""
