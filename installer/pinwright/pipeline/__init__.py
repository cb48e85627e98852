"""One run from request to commit: observe, plan, check, repair, decide, commit. Start with `run.py`."""
