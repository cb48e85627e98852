"""Where llama.cpp comes from: one module for each value of `engine.source`."""
