"""Sets up a local LLM engine and proves that it works."""

__version__ = "0.4.0"
