"""The files that become each compiled package's `__init__.py` (wrong_platform) and `__main__.py` (self_check)."""
