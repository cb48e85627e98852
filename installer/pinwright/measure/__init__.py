"""Asking the real thing: the binary, the driver, the running engine."""
