"""Downloads, and the record of every file that Pinwright created."""
