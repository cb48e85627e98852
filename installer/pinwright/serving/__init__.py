"""Running a profile: its launch, its process and its launchers."""
