"""Each command: read its options, call it, show the result. Only the module of the one that runs is imported."""
