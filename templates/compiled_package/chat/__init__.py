"""The chat-template compiler. It is in each package, not in tokc.compiler, because `derive` runs it without tokc.

`templates` drives the passes: `parser`, then `lowering` with `expressions` and `scopes`, then `program`.
The C interpreter (python/chat/) runs the result, and calls `runtime` for the operations that it leaves to Python.
"""
