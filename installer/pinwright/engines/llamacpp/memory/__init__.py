"""How much memory a llama-server config takes."""
