"""The names of compiled tokenizers, and the directories that hold them."""

import os
import sys

PACKAGE_PREFIX = "tokc_"
MANIFEST_FILE_NAME = "manifest.json"
MAX_NAME_LENGTH = 100


def normalize_name(name: str) -> str:
    """The identifier for a name. Case and runs of `-`, `_` and `.` compare as in package names.

    >>> normalize_name("Llama-3.1")
    'llama_3_1'
    """
    if not isinstance(name, str):
        raise TypeError(f"a tokenizer's name is a str, not {type(name).__name__}")
    words = name.lower().replace("-", "_").replace(".", "_").split("_")
    if not (name.isascii() and words[0] and words[-1] and "".join(words).isalnum() and len(name) <= MAX_NAME_LENGTH):
        raise ValueError(
            f"{name!r} is not a tokenizer's name: use at most {MAX_NAME_LENGTH} ASCII letters and digits, "
            "with '-', '_' or '.' between them"
        )
    return "_".join(filter(None, words))


def make_valid_name(text: str) -> str:
    """A normalized name for any text, such as a repository's or a directory's name.

    >>> make_valid_name("My Model-1.5")
    'my_model_1_5'
    """
    words = "".join(char if char.isascii() and char.isalnum() else " " for char in text.lower()).split()
    return "_".join(words)[:MAX_NAME_LENGTH].rstrip("_") or "tokenizer"


def is_hub_name(name: object, *, requires_owner: bool = True) -> bool:
    """Whether `name` has the form OWNER/REPOSITORY or, unless `requires_owner`, REPOSITORY."""
    parts = name.split("/") if isinstance(name, str) and name.isascii() else []
    return len(parts) in ((2,) if requires_owner else (1, 2)) and all(
        part and part[0] not in "-." and all(char.isalnum() or char in "-_." for char in part) for part in parts
    )


def get_package_name(name: str) -> str:
    """The import name of a compiled tokenizer: `tokc_<normalized name>`."""
    return PACKAGE_PREFIX + normalize_name(name)


def get_data_directory() -> str:
    """Where `tokc compile` installs by default. It may not exist yet."""
    data_home = os.environ.get("XDG_DATA_HOME", "")
    if not os.path.isabs(data_home):  # The XDG specification says to ignore a relative path.
        if sys.platform == "win32":
            data_home = os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
        else:
            data_home = os.path.expanduser(
                "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
            )
    return os.path.join(data_home, "tokc")


def create_data_directory() -> str:
    """The data directory, created if necessary. It holds code, so only its owner can enter it."""
    os.makedirs(directory := get_data_directory(), 0o700, exist_ok=True)
    return directory


def get_import_path() -> list[str]:
    """`sys.path` without the current directory. That may be a model's directory, whose code must not run."""
    try:
        current_directory = os.getcwd()
    except FileNotFoundError:
        current_directory = ""
    directories = [directory for directory in sys.path if isinstance(directory, str)]
    # Keep it if packages are installed in it, as by `pip install --target`.
    contains_tokc = os.path.dirname(__file__) == os.path.join(current_directory, "tokc")
    if contains_tokc or current_directory.endswith(("site-packages", "dist-packages")):
        return directories
    return [
        directory
        for directory in directories
        if directory and os.path.normpath(os.path.join(current_directory, directory)) != current_directory
    ]


def get_search_path() -> list[str]:
    """The directories that may hold compiled packages, in lookup order: `TOKC_PATH`, `sys.path`, the data directory."""
    tokc_path_directories = [
        os.path.abspath(directory) for directory in os.environ.get("TOKC_PATH", "").split(os.pathsep) if directory
    ]
    return [
        directory
        for directory in dict.fromkeys([*tokc_path_directories, *get_import_path(), get_data_directory()])
        if os.path.isabs(directory)
    ]
