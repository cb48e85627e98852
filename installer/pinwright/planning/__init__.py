"""From facts to a plan. Nothing here reads or changes anything."""
