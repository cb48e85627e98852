"""Model files: reading their headers, finding them on a hub, and keeping them."""
