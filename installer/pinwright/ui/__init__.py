"""Everything that reads the command line, asks a question or prints. Nothing else does."""
