"""What a machine has: detected, or stated in a file."""
