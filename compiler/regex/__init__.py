"""Regexes in the dialect of the reference: parsed, and compiled to automata."""
