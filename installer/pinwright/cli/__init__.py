"""Options, the wizard and views. Nothing else prints."""

from pinwright.cli.options import main

__all__ = ["main"]
