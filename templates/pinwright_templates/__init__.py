"""Data about each engine, the table of failure causes, and launchers."""
