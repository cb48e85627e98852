"""Engine configs: their flags, migration, merge and lint."""
