"""The commands, as functions from what was asked to what happened. Nothing here prints."""
