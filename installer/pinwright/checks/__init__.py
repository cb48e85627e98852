"""The checks. Each asks the real binary, driver or running engine, and returns a result."""
