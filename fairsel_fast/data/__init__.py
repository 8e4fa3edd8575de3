"""Data sets, one to a file, and the reader of users' tables."""
