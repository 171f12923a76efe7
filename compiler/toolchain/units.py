"""The translation units of a compiled tokenizer, and the compiler flags of each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.toolchain.platforms import Target

# With its default tuning, gcc splits an unaligned 32-byte load or store in two.
_AVX2 = ("-mtune=skylake", "-mavx2", "-mbmi", "-mbmi2", "-maes", "-mpopcnt", "-mlzcnt")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512vbmi", "-mavx512vbmi2")
_VECTOR_KERNELS: dict[str, list[tuple[str, ...]]] = {
    "x86_64": [("-DTOKC_ISA_AVX512", *_AVX512), ("-DTOKC_ISA_AVX2", *_AVX2)],
    "aarch64": [("-DTOKC_ISA_NEON",)],
}
# Few CPUs run the portable kernel of an architecture with a vector kernel, and at -O2 it is the slowest to compile.
_PORTABLE_FALLBACK = ("-O1", "-DTOKC_NO_FORCED_INLINING")


@dataclass(frozen=True)
class Unit:
    """A file to compile, with the flags that it alone needs."""

    path: Path
    flags: tuple[str, ...] = ()
    depends_on_model: bool = True
    """If False, it includes no generated file. It can then compile while the model is still being analyzed, and a
    compiler cache can share it among models. Only the kernels run faster with a constant model."""
    relative_cost: int = 0
    """The approximate compile time. Costlier units start first, so that parallel jobs finish together."""

    def add_flags(self, flags: Iterable[str]) -> Unit:
        return replace(self, flags=(*self.flags, *flags))


def list_kernel_and_engine_units(target: Target) -> list[Unit]:
    """A kernel for each instruction set, and the engine."""
    kernel, engine = TEMPLATES / "kernel" / "kernel.c", TEMPLATES / "engine"
    vector_kernels = [Unit(kernel, flags, relative_cost=40) for flags in _VECTOR_KERNELS.get(target.arch, [])]
    return [
        *vector_kernels,
        Unit(kernel, _PORTABLE_FALLBACK if vector_kernels else (), relative_cost=20),
        _combine_files(engine.glob("*.c"), relative_cost=15),
        Unit(engine / "os" / ("win32.c" if target.system == "windows" else "posix.c"), depends_on_model=False),
    ]


def list_python_units() -> list[Unit]:
    """The binding and the chat interpreter."""
    directory = TEMPLATES / "python"
    renderer, methods, module = (directory / name for name in ("chat_renderer.c", "chat_methods.c", "module.c"))
    return [
        Unit(methods, depends_on_model=False, relative_cost=10),
        Unit(renderer, depends_on_model=False, relative_cost=50),
        _combine_files({*directory.glob("*.c")} - {renderer, methods, module}, relative_cost=25),
        Unit(module),
    ]


def _combine_files(paths: Iterable[Path], *, relative_cost: int) -> Unit:
    """Combines `paths` into one unit, so that their headers are parsed once and calls between them can be inlined."""
    *others, last = sorted(paths)
    flags = tuple(flag for path in others for flag in ("-include", str(path)))
    return Unit(last, flags, depends_on_model=False, relative_cost=relative_cost)
