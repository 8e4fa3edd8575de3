"""Data sets, one to a file, and how their rows become a network's inputs."""
