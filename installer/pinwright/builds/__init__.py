"""Where an engine comes from, and where it is kept."""
