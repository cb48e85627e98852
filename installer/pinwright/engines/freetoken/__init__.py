"""FreeToken's `ft serve`."""
