"""The screens that more than one command shows."""
