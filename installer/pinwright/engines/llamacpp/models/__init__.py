"""From a model's name to its GGUF files and their shape."""
