"""The C library: through cffi, from C programs, and on emulated CPUs."""

import shutil
import sys
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer

from support.builds import (
    compile_shared,
    encode_with_reference,
    generate_texts,
    require_program,
    requires_x86_linux,
    run_command,
    train_model,
)
from support.paths import ROOT
from tokc.compiler import compile
from tokc.compiler.errors import CompileError
from tokc.compiler.packaging.c_library import open_library
from tokc.compiler.toolchain.c_compiler import find_toolchain
from tokc.compiler.toolchain.platforms import parse_target

STRICT_WARNING_FLAGS = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
SENTINEL = 0xA5


def get_library_directory(kind):
    build = compile_shared(kind) if kind == "bpe" else compile_shared(kind, outputs=("c-library", "rust-crate"))
    return build.library


class Library:
    """A library with one workspace. `call.encode(...)` is `tokc_small_<kind>_encode(...)`."""

    def __init__(self, kind, cache_bytes=0):
        prefix = f"tokc_small_{kind}_"
        (shared,) = [file for file in get_library_directory(kind).iterdir() if file.suffix in (".so", ".dylib")]
        self.ffi, self.c = open_library(shared)
        functions = {
            name.removeprefix(prefix): getattr(self.c, name) for name in dir(self.c) if name.startswith(prefix)
        }
        self.call = SimpleNamespace(**functions)
        self.reference = Tokenizer.from_file(str(train_model(kind)))
        self.workspace_pointer = self.ffi.new(f"{prefix}workspace **")
        assert self.call.workspace_new(cache_bytes, self.ffi.NULL, self.workspace_pointer) == self.c.TOKC_OK
        self.workspace = self.ffi.gc(self.workspace_pointer[0], self.call.workspace_free)
        self.buffers = []

    def make_texts(self, texts):
        if texts is None:
            return self.ffi.NULL
        buffers = [self.ffi.from_buffer(item if isinstance(item, bytes) else item.encode()) for item in texts]
        self.buffers += buffers
        return self.ffi.new("tokc_text[]", [(item, len(item)) for item in buffers])

    def fill_buffer(self, item_type, function, get_size):
        """Calls with a capacity of 0, `required - 1` and `required`. Returns the items, or the status of a failure."""
        status = function(self.ffi.NULL, 0)
        if status not in (self.c.TOKC_OK, self.c.TOKC_BUFFER_TOO_SMALL):
            return status
        required = get_size()
        buffer = self.ffi.new(f"{item_type}[]", [SENTINEL] * (required + 1))
        if required:
            assert status == function(buffer, required - 1) == self.c.TOKC_BUFFER_TOO_SMALL
            assert set(buffer) == {SENTINEL}
        assert function(buffer, required) == self.c.TOKC_OK
        assert (get_size(), buffer[required]) == (required, SENTINEL)
        return list(buffer)[:required]

    def encode(self, text, pair=None, **options):
        count, texts = self.ffi.new("size_t *"), self.make_texts([text, pair or ""])
        pair = self.ffi.NULL if pair is None else texts + 1
        bound_function = partial(
            self.call.encode, self.workspace, texts[0], pair, self.ffi.new("tokc_options *", options)
        )
        return self.fill_buffer("uint32_t", lambda *buffer: bound_function(*buffer, count), lambda: count[0])

    def encode_batch(self, rows, pairs=None, **options):
        bounds, options = self.ffi.new("int64_t[]", len(rows) + 1), self.ffi.new("tokc_options *", options)
        bound_function = partial(
            self.call.encode_batch, self.workspace, self.make_texts(rows), self.make_texts(pairs), len(rows), options
        )
        ids = self.fill_buffer("uint32_t", lambda *buffer: bound_function(*buffer, bounds), lambda: bounds[len(rows)])
        return ids if isinstance(ids, int) else [ids[bounds[k] : bounds[k + 1]] for k in range(len(rows))]

    def decode(self, ids, flags=0):
        length = self.ffi.new("size_t *")
        bound_function = partial(self.call.decode, self.workspace, ids, len(ids), flags)
        return bytes(self.fill_buffer("uint8_t", lambda *buffer: bound_function(*buffer, length), lambda: length[0]))

    def encode_tokens(self, text, pair, **options):
        count, texts, options = (
            self.ffi.new("size_t *"),
            self.make_texts([text, pair]),
            self.ffi.new("tokc_options *", options),
        )
        call = partial(self.call.encode_tokens, self.workspace, texts[0], texts + 1, options)
        assert call(self.ffi.NULL, 0, count) == (self.c.TOKC_BUFFER_TOO_SMALL if count[0] else self.c.TOKC_OK)
        tokens = self.ffi.new("tokc_token[]", count[0])
        assert call(tokens, count[0], count) == self.c.TOKC_OK
        return [(token.id, token.type_id, (token.start, token.end), token.word, token.sequence) for token in tokens]

    def encode_segments(self, segments, **options):
        count, options = self.ffi.new("size_t *"), self.ffi.new("tokc_options *", options)
        texts = self.make_texts([text for text, _ in segments])
        array = self.ffi.new("tokc_segment[]", [(texts[index], segment[1]) for index, segment in enumerate(segments)])
        bound_function = partial(self.call.encode_segments, self.workspace, array, len(segments), options)
        return self.fill_buffer("uint32_t", lambda *buffer: bound_function(*buffer, count), lambda: count[0])

    def id_to_bytes(self, token_id, flags=0):
        length = self.ffi.new("size_t *")
        bound_function = partial(self.call.id_to_bytes, self.workspace, token_id, flags)
        return bytes(self.fill_buffer("uint8_t", lambda *buffer: bound_function(*buffer, length), lambda: length[0]))


@pytest.fixture(scope="module")
def bpe():
    return Library("bpe")


@pytest.fixture(scope="module")
def wordpiece():
    return Library("wordpiece")


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
def test_encoding_and_decoding_are_exact(request, kind):
    library, expected = request.getfixturevalue(kind), encode_with_reference(train_model(kind))
    assert [library.encode(text) for text in generate_texts()] == expected
    for threads in (0, 3, 2**64 - 1):
        assert library.encode_batch(generate_texts() * 2, threads=threads) == expected * 2
    assert library.encode_batch([]) == []
    for ids in expected:
        assert library.decode(ids).decode() == library.reference.decode(ids)
        with_special = library.decode(ids, library.c.TOKC_KEEP_SPECIAL_TOKENS)
        assert with_special.decode() == library.reference.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("direction", ["right", "left"])
@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
def test_pairs_and_truncation(wordpiece, strategy, direction):
    reference = Tokenizer.from_file(str(train_model("wordpiece")))
    reference.enable_truncation(21, strategy=strategy, direction=direction)
    pair = ("the kernel is no", generate_texts()[-3])[:: 1 if strategy == "only_second" else -1]
    truncation = getattr(wordpiece.c, f"TOKC_{strategy.upper()}")
    options = {"max_length": 21, "truncation": truncation, "truncate_left": direction == "left"}
    assert wordpiece.encode(*pair, **options) == reference.encode(*pair).ids
    rows = wordpiece.encode_batch([pair[0], "a"], [pair[1], "b"], omit_template=True, **options)
    assert rows == [item.ids for item in reference.encode_batch([pair, ("a", "b")], add_special_tokens=False)]


def test_special_tokens_in_the_text(bpe):
    text, end = "é <|end|>", bpe.reference.token_to_id("<|end|>")
    assert end in bpe.encode(text)
    as_text = bpe.encode(text, special=bpe.c.TOKC_SPECIAL_TEXT)
    assert end not in as_text and bpe.decode(as_text).decode() == text
    assert bpe.encode(text, special=bpe.c.TOKC_SPECIAL_ERROR) == bpe.c.TOKC_SPECIAL_TOKEN
    assert bpe.call.failure_place(bpe.workspace).position == 2


def test_a_partial_character_is_replaced_unless_bytes_are_requested(bpe):
    ids = bpe.encode("a\U0001fae0")[:-1]
    assert bpe.decode(ids).decode() == bpe.reference.decode(ids) == "a\ufffd"
    assert bpe.decode(ids, bpe.c.TOKC_RAW_BYTES) == "a\U0001fae0".encode()[:-1]


def test_failures_report_their_position_and_leave_the_workspace_usable(bpe):
    assert bpe.encode_batch(["a", "b", "c"], ["d", "e", b"fg\xff"]) == bpe.c.TOKC_INVALID_UTF8
    location = bpe.call.failure_place(bpe.workspace)
    assert (location.row, location.in_pair, location.position) == (2, True, 2)
    assert bpe.ffi.string(bpe.call.status_message(bpe.c.TOKC_INVALID_UTF8)) == b"the text is not valid UTF-8"
    assert bpe.encode("a b c", max_length=1, truncation=bpe.c.TOKC_ONLY_SECOND) == bpe.c.TOKC_CANNOT_TRUNCATE
    assert bpe.encode_batch(["a", b"b\xff"]) == bpe.c.TOKC_INVALID_UTF8
    assert bpe.encode("a", special=9) == bpe.c.TOKC_INVALID_ARGUMENT
    location = bpe.call.failure_place(bpe.workspace)
    assert (location.row, location.position) == (0, 0)
    null, count = bpe.ffi.NULL, bpe.ffi.new("size_t *")
    assert bpe.call.encode(bpe.workspace, (null, 1), null, null, null, 0, count) == bpe.c.TOKC_INVALID_ARGUMENT
    assert bpe.call.encode(bpe.workspace, (null, 0), null, null, null, 0, count) == bpe.c.TOKC_OK
    assert bpe.call.workspace_new(0, b"sparc", bpe.workspace_pointer) == bpe.c.TOKC_NO_SUCH_KERNEL
    assert bpe.encode("the kernel") == bpe.reference.encode("the kernel").ids


@pytest.mark.parametrize("cache_bytes", [1, 2**64 - 1])
def test_any_size_of_cache_works(cache_bytes):
    library = Library("bpe", cache_bytes)
    assert library.decode(library.encode("the kernel")) == b"the kernel"


def test_vocabulary_lookups(bpe):
    assert bpe.call.vocab_size() == bpe.reference.get_vocab_size()
    for token, token_id in bpe.reference.get_vocab().items():
        assert bpe.call.token_to_id(bpe.make_texts([token])[0]) == token_id
        text = bpe.call.id_to_token(token_id)
        assert bpe.ffi.unpack(text.data, text.length).decode() == token
    assert bpe.call.token_to_id(bpe.make_texts(["no such token"])[0]) == -1
    assert bpe.call.id_to_token(10**6).data == bpe.ffi.NULL
    fingerprint = bpe.call.fingerprint()
    manifest = (get_library_directory("bpe") / "tokc_small_bpe.json").read_bytes()
    assert b'"fingerprint": "%s"' % bpe.ffi.unpack(fingerprint.data, fingerprint.length) in manifest


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
@pytest.mark.parametrize("direction", ["right", "left"])
def test_offsets_equal_the_reference(request, kind, direction):
    library, reference = request.getfixturevalue(kind), Tokenizer.from_file(str(train_model(kind)))
    reference.enable_truncation(301, direction=direction)
    for texts in pairwise(["", *generate_texts()[:-1:3], generate_texts()[-1]]):
        encoding = reference.encode(*texts)
        fields = (encoding.ids, encoding.type_ids, encoding.offsets, encoding.word_ids, encoding.sequence_ids)
        expected = [
            (token_id, type_id, (0, 0), -1, -1)
            if word is None
            else (token_id, type_id, tuple(len(texts[sequence][:offset].encode()) for offset in span), word, sequence)
            for token_id, type_id, span, word, sequence in zip(*fields, strict=True)
        ]
        assert library.encode_tokens(*texts, max_length=301, truncate_left=direction == "left") == expected, texts


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("direction", ["right", "left"])
def test_padded_batch_equals_the_reference(wordpiece, bits, direction):
    ffi, c, texts = wordpiece.ffi, wordpiece.c, generate_texts()[-30:-20]
    reference = Tokenizer.from_file(str(train_model("wordpiece")))
    reference.enable_padding(direction=direction, pad_id=7, pad_type_id=3, pad_to_multiple_of=8)
    rows = reference.encode_batch(list(zip(texts, texts[::-1], strict=True)))
    fields = {"multiple": 8, "has_pad_id": True, "pad_id": 7, "pad_type_id": 3, "is_32_bit": bits == 32}
    padding = ffi.new("tokc_padding *", fields | {"side": getattr(c, f"TOKC_PAD_{direction.upper()}")})
    inputs = (wordpiece.make_texts(texts), wordpiece.make_texts(texts[::-1]), len(texts), ffi.NULL)
    call, width = partial(wordpiece.call.encode_padded, wordpiece.workspace, *inputs), ffi.new("size_t *")
    size = len(texts) * len(rows[0])
    arrays = [ffi.new(f"int{bits}_t[]", [SENTINEL] * (size + 1)) for _ in range(3)]
    assert (call(padding, (*arrays, size - 1), width), width[0]) == (c.TOKC_BUFFER_TOO_SMALL, len(rows[0]))
    assert call(ffi.NULL, (*arrays, size), width) == c.TOKC_INVALID_ARGUMENT  # The model has no pad token.
    assert {value for array in arrays for value in array} == {SENTINEL}
    assert call(padding, (*arrays, size), width) == c.TOKC_OK
    for array, field in zip(arrays, ["ids", "attention_mask", "type_ids"], strict=True):
        assert list(array) == [*(value for row in rows for value in getattr(row, field)), SENTINEL]


def test_control_tokens_come_only_from_trusted_segments(bpe):
    end = bpe.reference.token_to_id("<|end|>")
    segments = [("é<|end|> ", False), ("é<|e", True), ("", False), ("nd|>a", True), ("<|end|>", False)]
    ids = bpe.encode_segments(segments)
    assert ids.count(end) == 1
    assert bpe.decode(ids).decode() == "é<|end|> éa<|end|>"
    assert bpe.encode_segments([("<|end|>", True)]) == [end]
    assert bpe.encode_segments([]) == []
    assert bpe.encode_segments(segments, special=bpe.c.TOKC_SPECIAL_ERROR) == bpe.c.TOKC_SPECIAL_TOKEN
    assert bpe.encode_segments([("a", True), (b"b\xc3", True), (b"\xa9", False)]) == bpe.c.TOKC_INVALID_UTF8
    location = bpe.call.failure_place(bpe.workspace)
    assert (location.row, location.position) == (1, 1)


def test_stream_continues_from_a_prompt_and_stops(bpe):
    ffi, c, ids = bpe.ffi, bpe.c, bpe.encode("a\U0001fae0 the </kernel> wheel")
    pointer, text, output = ffi.new("tokc_small_bpe_stream **"), ffi.new("tokc_text *"), b""
    create = partial(bpe.call.stream_new, bpe.workspace, ids, 2)
    assert create(bpe.make_texts(["a", ""]), 2, 0, pointer) == c.TOKC_INVALID_ARGUMENT
    assert bpe.call.failure_place(bpe.workspace).row == 1
    assert create(bpe.make_texts([b"\xff"]), 1, 0, pointer) == c.TOKC_INVALID_UTF8
    assert create(bpe.make_texts(["wheel", "</kernel>"]), 2, 0, pointer) == c.TOKC_OK
    stream = ffi.gc(pointer[0], bpe.call.stream_free)
    assert bpe.call.stream_stop_index(stream) == -1
    for token_id in ids[2:]:
        assert bpe.call.stream_step(bpe.workspace, stream, [token_id], 1, text) == c.TOKC_OK
        output += ffi.unpack(text.data, text.length)
    assert (bpe.call.stream_finish(bpe.workspace, stream, text), text.length) == (c.TOKC_OK, 0)
    assert (output.decode(), bpe.call.stream_stop_index(stream)) == ("\U0001fae0 the ", 1)


def test_token_bytes_and_named_tokens(bpe, wordpiece):
    assert b"".join(map(bpe.id_to_bytes, bpe.encode(" the \U0001fae0<|end|>"))) == " the \U0001fae0".encode()
    assert b"".join(map(wordpiece.id_to_bytes, wordpiece.encode("the kernels"))) == b" the kernels"
    assert bpe.id_to_bytes(bpe.reference.token_to_id("<|end|>"), bpe.c.TOKC_KEEP_SPECIAL_TOKENS) == b"<|end|>"
    c, call, count = wordpiece.c, wordpiece.call, wordpiece.ffi.new("size_t *", 9)
    assert [*map(call.special_token_id, [c.TOKC_ROLE_UNK, c.TOKC_ROLE_EOS, 99])] == [0, -1, -1]
    call.stop_token_ids(count)
    assert (count[0], call.model_max_length(), call.max_token_id()) == (0, 0, call.vocab_size() - 1)


def test_max_length_below_the_template_is_an_error(wordpiece):
    assert wordpiece.encode("a b c", max_length=1) == wordpiece.c.TOKC_CANNOT_TRUNCATE


def test_rust_crate_passes_its_tests_and_clippy(tmp_path, wordpiece):
    crate = shutil.copytree(get_library_directory("wordpiece").with_name("rust-crate"), tmp_path / "crate")
    cargo = partial(run_command, require_program("cargo"), "--offline", cwd=crate)
    assert "6 passed" in cargo("test").stdout
    cargo("clippy", "--all-targets", "--", "-D", "warnings")
    output = cargo("run", "--example", "encode", "--", "the kernel 東京").stdout
    assert output == f"{wordpiece.reference.encode('the kernel 東京').ids}\n"


def test_rust_crate_does_not_overwrite_another_project(tmp_path):
    (tmp_path / "Cargo.toml").write_text("[package]")
    with pytest.raises(CompileError, match="an empty or new directory"):
        compile(train_model("bpe"), name="other", rust_crate=tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("Cargo.toml", "[package]")]


@pytest.mark.skipif(sys.platform != "linux", reason="uses GNU nm")
@pytest.mark.parametrize(("file", "option"), [("libtokc_small_bpe.so", "--dynamic"), ("libtokc_small_bpe.a", "-g")])
def test_every_symbol_has_the_prefix_and_none_is_pythons(file, option):
    def list_symbols(filter_option):
        return run_command(
            require_program("nm"), option, filter_option, "--format=just-symbols", get_library_directory("bpe") / file
        ).stdout.split()

    defined = list_symbols("--defined-only")
    assert "tokc_small_bpe_encode" in defined
    assert [name for name in defined if not name.startswith("tokc_small_bpe")] == []
    assert [name for name in list_symbols("--undefined-only") if "Py" in name] == []


TWO_MODEL_PROGRAM = """
#include <stdio.h>
#include "tokc_small_bpe.h"
#include "tokc_small_wordpiece.h"

#ifdef __cplusplus
extern "C"
#endif
int find_token_id(void) { return 0; } /* a name that the engine uses too */

int main(void) {
    printf("%zu %zu", tokc_small_bpe_vocab_size(), tokc_small_wordpiece_vocab_size());
    return tokc_small_bpe_self_check(NULL) || tokc_small_wordpiece_self_check(NULL) || find_token_id();
}
"""


@pytest.mark.parametrize(("compiler", "file"), [("cc", "program.c"), ("c++", "program.cc")])
def test_two_static_libraries_link_into_one_program(tmp_path, bpe, wordpiece, compiler, file):
    (tmp_path / file).write_text(TWO_MODEL_PROGRAM)
    directories = [get_library_directory("bpe"), get_library_directory("wordpiece")]
    inputs = [item for directory in directories for item in (f"-I{directory}", *directory.glob("*.a"))]
    assert not run_command(
        require_program(compiler), *STRICT_WARNING_FLAGS, file, *inputs, "-pthread", "-o", "program", cwd=tmp_path
    ).stderr
    assert (
        run_command(tmp_path / "program").stdout
        == f"{bpe.reference.get_vocab_size()} {wordpiece.reference.get_vocab_size()}"
    )


def build_example(directory, kind, library, compiler, *link_arguments):
    """Compiles examples/c/encode.c for the model `kind`, and returns the program's path."""
    code = (ROOT / "examples" / "c" / "encode.c").read_text().replace("tokc_demo", f"tokc_small_{kind}")
    (directory / "encode.c").write_text(code)
    run_command(
        *compiler,
        *STRICT_WARNING_FLAGS,
        "encode.c",
        f"-I{library}",
        *link_arguments,
        "-pthread",
        "-o",
        "encode",
        cwd=directory,
    )
    return directory / "encode"


def assert_example_is_exact(kind, *command, kernel=""):
    texts = [text for text in generate_texts() if "\0" not in text]
    result = run_command(*command, input="".join(f"{text}\0" for text in texts))
    expected = [item.ids for item in Tokenizer.from_file(str(train_model(kind))).encode_batch(texts)]
    assert [list(map(int, line.split())) for line in result.stdout.splitlines()] == expected
    assert result.stderr.startswith(f"kernel: {kernel}")


def test_the_example_with_the_shared_library(tmp_path):
    library = get_library_directory("bpe")
    link_arguments = (f"-L{library}", "-ltokc_small_bpe", f"-Wl,-rpath,{library}")
    assert_example_is_exact("bpe", build_example(tmp_path, "bpe", library, [require_program("cc")], *link_arguments))


def test_the_self_check_detects_a_difference(tmp_path):
    shutil.copytree(get_library_directory("bpe"), tmp_path / "lib")
    archive, text = tmp_path / "lib" / "libtokc_small_bpe.a", max(generate_texts()[:50], key=len).encode()
    archive.write_bytes(archive.read_bytes().replace(text + text, b"?" * len(text) + text))
    program = build_example(tmp_path, "bpe", archive.parent, [require_program("cc")], archive)
    result = run_command(program, input="", check=False)
    assert (result.returncode, result.stderr) == (1, "the library differs from the reference\n")


@requires_x86_linux
@pytest.mark.parametrize(
    ("kind", "target"),
    [("bpe", "aarch64-linux-gnu"), ("unigram", "aarch64-linux-gnu"), ("wordpiece", "aarch64-linux-musl")],
)
def test_the_aarch64_kernels_are_exact_under_emulation(tmp_path, kind, target):
    emulator = (require_program("qemu-aarch64"), "-cpu", "cortex-a53")
    is_musl = target.endswith("musl")
    compiler = find_toolchain(parse_target(target)).cc if is_musl else (require_program("aarch64-linux-gnu-gcc"),)
    build = compile_shared(kind, target, ("c-library",))
    assert "UNCHECKED" in build.stderr and f"tokc_small_{kind}_self_check()" in build.stderr
    program = build_example(tmp_path, kind, build.library, compiler, "-static", *build.library.glob("*.a"))
    assert_example_is_exact(kind, *emulator, program, kernel="neon")
