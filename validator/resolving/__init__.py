"""Works out a cell's torch build, its base image and its lock."""
