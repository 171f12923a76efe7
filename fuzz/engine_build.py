"""Builds engine.c for one model, with clang's libFuzzer, AddressSanitizer and UndefinedBehaviorSanitizer."""

import hashlib
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from support.model_kinds import PROSE, get_training_texts
from tokc.compiler.analysis.plan import make_plan
from tokc.compiler.c_layout import TEMPLATES
from tokc.compiler.codegen.emit import emit_c_sources
from tokc.compiler.codegen.image import build_image
from tokc.compiler.frontend.readers import read_spec
from tokc.compiler.toolchain.c_compiler import Toolchain
from tokc.compiler.toolchain.platforms import get_host_target
from tokc.compiler.toolchain.unit_compiler import UnitCompiler
from tokc.compiler.toolchain.units import Unit, list_kernel_and_engine_units

DIRECTORY = Path(__file__).resolve().parent
SANITIZERS = ("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all")
# Tracing comparisons takes over half the time, and finds little in table-driven code.
FLAGS = ("-O1", "-g", *SANITIZERS, "-fno-sanitize-coverage=trace-cmp")
CLANG = Toolchain(get_host_target(), ("clang",), ("ar",), FLAGS)


def compile_units(units, directory, flags=()):
    with UnitCompiler(CLANG, directory, directory, flags) as unit_compiler:
        return unit_compiler.compile_units(units)


def compile_engine(build_directory):
    """Returns the objects of a generic build, which are reused until the C sources change."""
    sources = b"".join(path.read_bytes() for path in sorted(TEMPLATES.rglob("*.[ch]")))
    directory = build_directory / "objects" / hashlib.sha256(sources + repr(FLAGS).encode()).hexdigest()[:16]
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        staging_directory = Path(tempfile.mkdtemp(dir=directory.parent))
        compile_units(list_kernel_and_engine_units(CLANG.target), staging_directory)
        with suppress(OSError):  # A concurrent run has already built it.
            staging_directory.rename(directory)
    return sorted(directory.glob("*.o"))


def compile_model(image, name, directory):
    directory.mkdir(exist_ok=True)
    emit_c_sources(image, name, directory)
    flags = [f"-DMODEL_NAME={name}_model", f"-Dtokc_tables={name}_tables"]
    return compile_units([Unit(DIRECTORY / "model.c"), Unit(directory / "tables.S")], directory, flags)


def build_fuzzer(source, directory):
    spec = read_spec(source)
    plan = make_plan(spec)
    (directory / "source").write_bytes(source.data)
    objects = compile_engine(directory.parent) + compile_units([Unit(DIRECTORY / "engine.c")], directory)
    objects += compile_model(build_image(spec, plan), "optimized", directory / "optimized")
    objects += compile_model(
        build_image(spec, make_plan(spec, optimize=False)), "unoptimized", directory / "unoptimized"
    )
    subprocess.run([*CLANG.cc, *FLAGS, "-pthread", *objects, "-o", directory / "fuzzer"], check=True)
    return directory / "fuzzer"


def get_engine_seeds():
    settings = [b"\x04\0\0", b"\x01\0\0", b"\x02\0\0", b"\x38\0\0", b"\x84\x09\0", b"\x44\0\xfa", b"\x04\xff\xff"]
    return [prefix + PROSE.encode() for prefix in settings] + [
        settings[0] + text.encode() for text in get_training_texts()
    ]
