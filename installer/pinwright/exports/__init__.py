"""Exports: a profile as a folder that another machine can install exactly."""
