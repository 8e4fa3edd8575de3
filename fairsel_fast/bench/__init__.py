"""Our kernels against the fastest code a user could write, for `fairsel bench` and the docs."""
