"""The data that ships with Pinwright: its loader, and the schema of an engine.toml."""
