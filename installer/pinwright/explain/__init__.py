"""From log lines and a machine's facts to causes and remedies."""
