"""Where a llama-server comes from, and what it says about itself."""
