"""Runs the C compiler and describes its targets."""
