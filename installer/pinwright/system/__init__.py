"""The plumbing that everything else uses: files, locks, programs, redaction, the home folder and units."""
