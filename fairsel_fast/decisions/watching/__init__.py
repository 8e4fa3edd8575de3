"""A rule in use: which rows to label, what their labels show, and the evidence over time."""
