"""Options, the wizard and views. Nothing else prints."""

from pinwright.cli.listing import main

__all__ = ["main"]
