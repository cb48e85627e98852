"""What is asked for: the keys, their layers, and reading and saving them."""
