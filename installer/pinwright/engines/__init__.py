"""The engine interface, and one package for each engine."""
