"""Jinja templates, the C kernels that they specialise, and the Python that ships in each compiled package."""
