"""Reads engine commands out of the files where people keep them, and never runs one."""
