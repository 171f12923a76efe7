"""The compiler's passes, in order."""

import errno
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

import tokc
from tokc.compiler.analysis.plan import make_plan
from tokc.compiler.codegen.emit import build_package_files, emit_c_sources
from tokc.compiler.codegen.image import build_image
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import SourceOptions, load_source
from tokc.compiler.frontend.loading.locate import open_model
from tokc.compiler.frontend.loading.model_files import ModelFiles
from tokc.compiler.frontend.loading.profile import hash_profile, normalize_documents, read_profile
from tokc.compiler.frontend.readers import read_spec
from tokc.compiler.frontend.readers.tokenizer_json import load_tokenizer_json
from tokc.compiler.limits import MIN_PROFILE_DOCUMENTS
from tokc.compiler.packaging.c_library import build_library
from tokc.compiler.packaging.manifest import compute_build_key, create_manifest, get_source_sha256, is_checked
from tokc.compiler.packaging.outputs import choose_outputs
from tokc.compiler.packaging.outputs.base import BuildArtifact, Output
from tokc.compiler.packaging.python_package import build_package
from tokc.compiler.packaging.report import build_report
from tokc.compiler.progress import Progress
from tokc.compiler.toolchain.c_compiler import Toolchain, create_object_directory, find_toolchain
from tokc.compiler.toolchain.extension import copy_python_headers
from tokc.compiler.toolchain.platforms import find_interpreter, parse_target
from tokc.compiler.toolchain.unit_compiler import UnitCompiler
from tokc.compiler.toolchain.units import Unit, list_kernel_and_engine_units, list_python_units
from tokc.compiler.verify import record_reference
from tokc.compiler.verify.references import load_reference
from tokc.compiler.verify.transformers_check import describe_transformers_difference
from tokc.file_system import StrPath
from tokc.names import normalize_name
from tokc.source import Source


def compile(
    source: StrPath | Source,
    name: str | None = None,
    out: StrPath | None = None,
    *,
    wheel: StrPath | None = None,
    wheel_version: str | None = None,
    c_library: StrPath | None = None,
    rust_crate: StrPath | None = None,
    python: StrPath | None = None,
    target: str | None = None,
    profile: Sequence[StrPath] = (),
    sha256: str | None = None,
    skip_current: bool = False,
    progress: Progress | None = None,
    **source_options: Unpack[SourceOptions],
) -> Path:
    """Compile a tokenizer, check it against its reference, and install it. The options are `tokc compile`'s.

    `sha256` is the hash that the source file must have, and `skip_current` skips outputs that are up to date.
    Returns the package's directory; if none was requested, the wheel; otherwise the shared library or the crate.

    >>> tokc.compiler.compile("openai-community/gpt2", out="tokenizers").name
    'tokc_gpt2'
    """
    if unknown_names := source_options.keys() - SourceOptions.__optional_keys__:
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown_names)!r}")
    reports_notes = progress is not None
    progress = progress or Progress()
    explicit_name = None if name is None else _parse_name(name)
    cross_target = None if target is None else parse_target(target)
    interpreter = find_interpreter(None if python is None else os.fspath(python))

    profile_documents = read_profile([*map(Path, profile)]) if profile else []

    model_files = None
    if not isinstance(source, Source):
        # These files are only for the comparison with transformers, whose result is a note.
        if reports_notes and not source_options.get("transformers"):
            model_files = open_model(source, source_options.get("revision"), source_options.get("subfolder"))
        progress.start_stage(f"Reading {os.fspath(source)}")
        source = load_source(source, **source_options)
        progress.report_result(_describe_source(source))
    elif any(source_options.values()):
        names = ", ".join(key for key, value in source_options.items() if value)
        raise TypeError(f"these options control how to read a file, and do not apply to a Source: {names}")
    if sha256 is not None and sha256.lower() != get_source_sha256(source):
        raise CompileError(f"the source's SHA-256 is {get_source_sha256(source)}, not {sha256} as required")

    name = explicit_name or _get_default_name(source)
    source = source.remove_default_name()
    if profile_documents:
        note = (
            f"The module contains the short fragments of the --profile text that occur in at least "
            f"{MIN_PROFILE_DOCUMENTS} of its documents. Anyone with the module can read those fragments."
        )
        info = {**source.info, "profile_sha256": hash_profile(profile_documents)}
        source = replace(source, info=info, notes=(*source.notes, note))
    outputs = choose_outputs(
        name,
        explicit_name is None,
        cross_target,
        interpreter,
        out=out,
        wheel=wheel,
        c_library=c_library,
        rust_crate=rust_crate,
        wheel_version=wheel_version,
    )
    paths = {output: output.find_up_to_date(compute_build_key(source)) if skip_current else None for output in outputs}
    for path in filter(None, paths.values()):
        progress.report_result(f"Up to date: {path}")
    if pending := [output for output, path in paths.items() if path is None]:
        with _open_unit_compiler(find_toolchain(cross_target)) as unit_compiler:
            paths |= _build_outputs(source, model_files, profile_documents, name, pending, unit_compiler, progress)
        for output in pending:
            progress.report_result(output.describe_usage(cast(Path, paths[output])))
    return next(filter(None, paths.values()))


def _build_outputs(
    source: Source,
    model_files: ModelFiles | None,
    profile_documents: list[str],
    name: str,
    outputs: list[Output],
    unit_compiler: UnitCompiler,
    progress: Progress,
) -> dict[Output, Path]:
    """Builds, checks and publishes `outputs`. The C compiler runs in the background, model-independent units first."""
    directory, target = unit_compiler.build_directory, unit_compiler.toolchain.target
    encoder_units = [*list_kernel_and_engine_units(target), Unit(directory / "tables.S")]
    python_units = []
    if interpreter := next((output.interpreter for output in outputs if output.interpreter), None):
        python_flags = copy_python_headers(interpreter, target, directory)
        python_units = [unit.add_flags(python_flags) for unit in list_python_units()]
    units = [*python_units, *encoder_units]
    unit_compiler.start_units([unit for unit in units if not unit.depends_on_model], reserved_cpu_count=1)

    progress.start_stage("Analyzing the pipeline")
    # A large tokenizer.json takes a second to load, so the reader and the check share one instance.
    loaded_tokenizer = load_tokenizer_json(source) if source.format == "tokenizers" else None
    spec = read_spec(source, loaded_tokenizer)
    plan = make_plan(spec, profile=normalize_documents(source, profile_documents))
    progress.start_stage("Building the tables")
    image = build_image(spec, plan)
    manifest = create_manifest(name, source, image.fingerprint, build_report(source, spec, plan, image))
    for output in outputs:
        output.check_name_conflict(manifest)
    emit_c_sources(image, name, directory)
    unit_compiler.start_units(units)

    progress.start_stage("Recording the reference's results")
    with progress.suppress_panic_output():
        recording = record_reference(load_reference(source, loaded_tokenizer))
    del loaded_tokenizer  # Freeing it takes up to half a second, which here overlaps with the C compiler.
    notes = [*source.notes, *spec.notes]
    if model_files is not None:
        progress.start_stage("Comparing with transformers")
        notes += filter(None, [describe_transformers_difference(model_files, source)])

    # Building an artifact links it and checks it against `recording`. A module and a wheel hold the same package.
    # Nothing is published until every output is built and checked.
    artifacts = {
        interpreter: build_package(
            unit_compiler, units, source, manifest, recording, build_package_files(spec), interpreter, progress
        )
        if interpreter
        else build_library(unit_compiler, encoder_units, manifest, recording.self_check_cases, progress)
        for interpreter in dict.fromkeys(output.interpreter for output in outputs)
    }
    progress.start_stage("Writing")
    paths = {output: _publish_artifact(output, artifacts[output.interpreter], progress) for output in outputs}
    for note in notes:
        progress.report_note(note)
    for template in manifest["explanation"]["chat_templates"]:
        if template["refusal"]:
            progress.report_warning(
                f"the chat template {template['name']!r} cannot be compiled, so its chat calls will raise this error: "
                f"{template['refusal']}. --chat-template FILE selects another template."
            )
    return paths


def _publish_artifact(output: Output, artifact: BuildArtifact, progress: Progress) -> Path:
    path = output.publish(artifact)
    progress.report_result(f"Wrote {path}")
    if not is_checked(artifact.manifest):
        progress.report_warning(
            f"{path.name} is UNCHECKED, because this machine cannot run code for {output.target}. "
            f"On the target, {output.describe_self_check()} to compare it with the reference's recorded results."
        )
    installed_paths = [Path(directory) for name, directory in tokc.installed() if name == output.name]
    if path in installed_paths[1:]:
        progress.report_warning(f"tokc.load({output.name!r}) finds {installed_paths[0]} first, and not this module.")
    return path


@contextmanager
def _open_unit_compiler(toolchain: Toolchain) -> Iterator[UnitCompiler]:
    """The build directory is temporary. Only this user can enter it, because the code in it will be run."""
    try:
        with tempfile.TemporaryDirectory(prefix="tokc-") as directory_name:
            directory = Path(directory_name).resolve()
            with (
                create_object_directory(directory) as object_directory,
                UnitCompiler(toolchain, directory, object_directory, ["-DTOKC_BAKED"]) as unit_compiler,
            ):
                yield unit_compiler
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise CompileError(
            f"cannot build in {tempfile.gettempdir()}: {error.strerror}. Free disk space, or set TMPDIR to another disk"
        ) from error


def _parse_name(name: str) -> str:
    try:
        return normalize_name(name)
    except ValueError as error:
        raise CompileError(str(error)) from error


def _get_default_name(source: Source) -> str:
    try:
        return normalize_name(source.info["default_name"])
    except KeyError, TypeError, ValueError:
        raise CompileError("no default name can be derived from this source: set one with --name") from None


def _describe_source(source: Source) -> str:
    origin = source.info.get("source", "the tokenizer")
    file = source.info.get("source_file", origin)
    description = f"{file} of {origin}" if file != origin else origin
    if source.info.get("options", {}).get("transformers"):
        description = f"the pipeline that transformers builds for {origin}"
    if commit := source.info.get("hub_commit"):
        description += f" at commit {commit}"
    return f"Read {description} (SHA-256 {get_source_sha256(source)})"
