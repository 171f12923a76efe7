"""The Python modules that are copied into every compiled package."""

import hashlib

from tokc.compiler.c_layout import TEMPLATES


def read_package_code() -> dict[str, bytes]:
    """Returns the source of each module, by its path in the package."""
    directory = TEMPLATES / "compiled_package"
    paths = sorted([*directory.glob("[a-z]*.py"), *directory.glob("chat/*.py")])
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def hash_package_code() -> str:
    """The extension records this hash, and each module refuses to run with an extension that records another."""
    return hashlib.sha256(b"".join(read_package_code().values())).hexdigest()
