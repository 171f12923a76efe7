"""Prints untrusted text on a terminal."""


def escape_unprintable(text: str) -> str:
    """`text` with control and invisible characters written as escapes, so that it cannot control the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_unprintable_lines(text: str) -> str:
    return "\n".join(map(escape_unprintable, text.split("\n")))
