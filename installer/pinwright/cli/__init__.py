"""Options, the wizard and views. Nothing else prints."""

__all__ = ["main"]
