"""The compiler. `tokc.compiler.compile` does from Python what `tokc compile` does."""

from typing import TYPE_CHECKING, Any

from tokc.compiler.errors import CompileError, UnsupportedTokenizerError

if TYPE_CHECKING:
    from tokc.compiler.driver import compile

__all__ = ["CompileError", "UnsupportedTokenizerError", "compile"]


def __getattr__(name: str) -> Any:
    # Every command imports this package, and most need neither NumPy nor the references.
    if name == "compile":
        from tokc.compiler.driver import compile

        return compile
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
