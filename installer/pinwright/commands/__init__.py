"""One module for each command. Its docstring is its help, and its function returns one Result."""
