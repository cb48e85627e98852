"""What Pinwright keeps on disk, and the record of what it created there."""
