"""`python -m tokc` is the `tokc` command."""

import sys

from tokc.names import get_import_path

if __name__ == "__main__":
    sys.path[:] = get_import_path()  # Before any other import, so that no code runs from a model's directory.

    from tokc.compiler.cli import main

    main(prog_name="tokc")
