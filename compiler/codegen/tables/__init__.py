"""Builders of the read-only tables that the kernels read."""
