"""tokc.sentencepiece matches sentencepiece."""

import io
import itertools
import pickle
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import tokc.sentencepiece
from support import generators
from support.builds import UNOPTIMIZED_ENV, run_command
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome
from tokc.source import Source

MODELS = {
    "unigram": {"model_type": "unigram", "vocab_size": 70, "bos_id": -1, "user_defined_symbols": ["<mask>"]},
    "bpe": {
        "model_type": "bpe",
        "vocab_size": 380,
        "byte_fallback": True,
        "pad_id": 3,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    },
}


@pytest.fixture(scope="module", autouse=True)
def data_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("CFLAGS", UNOPTIMIZED_ENV["CFLAGS"])
        yield


@pytest.fixture(scope="module", params=MODELS)
def model_file(request, tmp_path_factory):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PASSAGE.split(",") * 5),
        model_writer=model,
        hard_vocab_limit=False,
        minloglevel=2,
        **MODELS[request.param],
    )
    path = tmp_path_factory.mktemp("model") / "small.model"
    path.write_bytes(model.getvalue())
    return str(path)


@pytest.fixture(scope="module")
def processors(model_file):
    return [library.SentencePieceProcessor(model_file=model_file) for library in (sentencepiece, tokc.sentencepiece)]


def compare_call(call, processors):
    return assert_same_outcome(call, *processors, messages=False)


@pytest.mark.parametrize("return_type", [int, str, bytes, "numpy", "offset_mapping"], ids=str)
def test_encoding(processors, return_type):
    inputs = [*TEXTS, TEXTS, [], [PASSAGE], TEXTS[5].encode(), [text.encode() for text in TEXTS]]
    flags = ("add_bos", "add_eos", "reverse", "emit_unk_piece")
    for text, values in itertools.product(inputs, itertools.product((False, True), repeat=len(flags))):
        if text != [] or not any(values):
            options = dict(zip(flags, values, strict=True))
            assert compare_call(lambda p: p.encode(text, out_type=return_type, **options), processors) or any(values)  # noqa: B023


def test_names_and_defaults(processors, model_file):
    assert processors[1].compiled.encode(PASSAGE) == processors[0].encode(PASSAGE)
    for method in (
        "EncodeAsIds",
        "encode_as_pieces",
        "encode_as_numpy",
        "EncodeAsOffsetMapping",
        "tokenize",
        "normalize",
    ):
        assert compare_call(lambda p: [getattr(p, method)(TEXTS), getattr(p, method)(TEXTS[5].encode())], processors)  # noqa: B023
    assert compare_call(lambda p: p.encode(TEXTS, return_type="offset_mapping", return_bytes=True), processors)
    assert compare_call(
        lambda p: type(p)(model_file, out_type=str, add_eos=True, num_threads=2).encode(TEXTS), processors
    )
    assert compare_call(
        lambda p: type(p).from_file(model_file, add_eos=True).encode(PASSAGE, add_eos=False), processors
    )
    assert compare_call(
        lambda p: pickle.loads(pickle.dumps(type(p)(model_file, reverse=True))).encode(PASSAGE), processors
    )
    assert {name for name in dir(processors[0]) if not name.startswith("_")} <= set(dir(processors[1]))


def test_the_module_is_reused_without_a_compiler(processors, monkeypatch):
    monkeypatch.setenv("CC", "/no/such/compiler")
    processor = tokc.sentencepiece.SentencePieceProcessor()
    assert processor.load(model_proto=processors[0].serialized_model_proto())
    assert processor.compiled is processors[1].compiled


def test_decoding(processors):
    rng = random.Random(3)
    rows = processors[0].encode(TEXTS) + [rng.choices(range(len(processors[0])), k=length) for length in range(40)]
    pieces = processors[0].encode(TEXTS, out_type=str) + [processors[0].id_to_piece(row) for row in rows]
    pieces += [rng.choices(["▁", "▁a", "▁no▁such", "<unk>", "</s>", "<0xC3>", "e"], k=5) for _ in range(100)]
    pieces += [["▁", "", "▁a"], ["▁a", "", "▁a"], ["</s>", "", "▁a"]]
    edge_cases = [[b"e"], [[], [b"e"]], np.zeros((0, 3), int)]
    for input in [
        *rows,
        *pieces,
        rows,
        pieces,
        5,
        np.int64(5),
        "▁a",
        "",
        None,
        (5, 6),
        np.array([[5, 6]]),
        *edge_cases,
    ]:
        assert compare_call(lambda p: [p.decode(input), p.DecodeIds(input, out_type=bytes)], processors)  # noqa: B023


def test_vocabulary(processors):
    ids = list(range(len(processors[0])))
    for method in ("id_to_piece", "get_score", "is_control", "IsByte", "is_unknown", "is_unused"):
        for id in (ids, 5, np.int64(5), (1, 2), np.array([1, 2]), -1, len(ids), "a"):
            assert compare_call(lambda p: getattr(p, method)(id), processors) == (  # noqa: B023
                str(id) not in ("-1", str(len(ids)), "a")
            )
    assert compare_call(
        lambda p: [p.piece_to_id(p.id_to_piece(ids)), p.PieceToId("no such"), p["e"], p.piece_to_id(b"e")], processors
    )
    assert compare_call(
        lambda p: [p.bos_id(), p.eos_id(), p.pad_id(), p.unk_id(), p.serialized_model_proto()], processors
    )
    assert compare_call(lambda p: [len(p), p.vocab_size(), p.piece_size(), p.get_piece_size()], processors)


def test_errors(processors):
    for call in [
        *(lambda p, text=text: p.encode(text) for text in (None, 1, ("a", "b"), ["a", 1], "\ud800")),
        *(lambda p, ids=ids: p.decode(ids) for ids in ([10**6], [-1], [[10**6]], [1.5])),
        lambda p: p.encode("a", out_type=float),
        lambda p: p.encode("a", out_type=0),
        lambda p: p.decode([5], out_type=0),
        lambda p: p.encode("a", out_type=int, return_type=int),
        lambda p: p.encode("a", return_bytes=True),
        lambda p: p.decode([5], out_type=int),
        lambda p: p.decode([5], return_bytes=True),
        lambda p: p.piece_to_id(1),
        lambda p: type(p)().encode("a"),
        lambda p: type(p)().load(),
        lambda p: type(p)(model_file="/no/such/file"),
        lambda p: type(p)(model_proto=b"not a model"),
    ]:
        assert not compare_call(call, processors)


def test_other_calls_run_on_sentencepiece(processors, model_file):
    ids = processors[0].encode(PASSAGE)
    for call in [
        lambda p: [p.encode(TEXTS, out_type="proto"), p.encode_as_proto(PASSAGE), p.decode_ids_as_proto(ids)],
        lambda p: [p.decode(ids, out_type="offset_mapping"), p.normalize(TEXTS, with_offsets=True)],
        lambda p: p.parallel_encode_as_ids(PASSAGE, chunk_len=64, num_threads=2),
        lambda p: [p.encode(b"a\xffb"), p.normalize(b"\xc3")],
        lambda p: type(p)(model_file, out_type="serialized_proto").encode(PASSAGE),
    ]:
        assert compare_call(call, processors)
    is_unigram = ModelProto.FromString(processors[0].serialized_model_proto()).trainer_spec.model_type == 1
    assert (
        compare_call(lambda p: type(p)(model_file, add_eos=True).nbest_encode(PASSAGE, nbest_size=3), processors)
        == is_unigram
    )


def test_numpy_results_are_read_only(processors):
    assert compare_call(lambda p: [row.flags.writeable for row in p.encode_as_numpy(TEXTS)], processors)


def test_a_serialized_model_is_a_valid_state(processors):
    def restore_state(processor):
        restored = object.__new__(type(processor))
        restored.__setstate__(processor.serialized_model_proto())
        return restored.encode(PASSAGE)

    assert compare_call(restore_state, processors)


def test_sampling(processors, model_file):
    sampler = pickle.loads(pickle.dumps(type(processors[1])(model_file, enable_sampling=True, alpha=0.5)))
    for sample in (sampler.encode, lambda text: processors[1].sample_encode_as_ids(text, -1, 0.5)):
        samples = {tuple(sample(PASSAGE)) for _ in range(30)}
        assert len(samples) > 1
        assert set(map(processors[0].decode, samples)) == {processors[0].decode(processors[0].encode(PASSAGE))}
    assert sampler.encode(PASSAGE, enable_sampling=False) == processors[0].encode(PASSAGE)


def test_common_calls_use_the_module(model_file):
    processor = tokc.sentencepiece.SentencePieceProcessor(model_file)
    for return_type in (int, str, bytes, "numpy", "offset_mapping"):
        processor.encode(TEXTS, out_type=return_type)
    ids = processor.encode(TEXTS, add_eos=True)
    processor.decode(ids), processor.decode(processor.id_to_piece(ids[0])), processor.normalize(TEXTS)
    processor.get_score(ids[0]), processor.is_byte(5), processor.piece_to_id("no such"), len(processor)
    assert "_reference" not in vars(processor)


def test_other_module_attributes_are_sentencepieces_own():
    from tokc.sentencepiece.sentencepiece_model_pb2 import ModelProto as imported

    assert imported is ModelProto
    assert {"SentencePieceProcessor", "set_min_log_level"} <= set(tokc.sentencepiece.__all__)
    names = [name for name in dir(sentencepiece) if name[0] != "_" and not name.endswith(("Processor", "_pb2"))]
    assert {"set_min_log_level", "SentencePieceTrainer", "SentencePieceNormalizer"} <= set(names)
    for name in [*names, "__version__"]:
        assert getattr(tokc.sentencepiece, name) is getattr(sentencepiece, name)


def test_a_model_that_cannot_be_compiled_runs_on_sentencepiece(processors):
    proto = ModelProto.FromString(processors[0].serialized_model_proto())
    proto.trainer_spec.unk_surface = "INVALID"
    model = proto.SerializeToString().replace(b"INVALID", b"\xff" * 7)
    reference = sentencepiece.SentencePieceProcessor(model_proto=model)
    with pytest.warns(UserWarning, match="runs on sentencepiece.*unk_surface"):
        processor = tokc.sentencepiece.SentencePieceProcessor(model_proto=model)
    with pytest.warns(UserWarning, match="runs on sentencepiece"):
        pair = reference, pickle.loads(pickle.dumps(processor))
    assert compare_call(
        lambda p: [p.decode(p.encode(TEXTS), out_type=bytes), p.encode_as_pieces(PASSAGE), len(p), p.eos_id()], pair
    )


@pytest.mark.parametrize("is_attached", [True, False])
def test_a_replaced_package_never_gives_another_models_data(build_tokenizer, model_file, is_attached):
    model = Path(model_file).read_bytes()
    proto = ModelProto.FromString(model)
    score = proto.pieces[-1].score
    proto.pieces[-1].score -= 1
    old, new = (build_tokenizer(Source("sentencepiece", data)) for data in (model, proto.SerializeToString()))
    if is_attached:
        tokc.sentencepiece.SentencePieceProcessor.from_compiled(old)
    shutil.rmtree(old.folder)
    shutil.move(new.folder, old.folder)

    processor = tokc.sentencepiece.SentencePieceProcessor.from_compiled(old)
    assert processor.encode(PASSAGE) == old.encode(PASSAGE)
    for read_value, expected in (
        (lambda: processor.get_score(len(processor) - 1), score),
        (processor.serialized_model_proto, model),
    ):
        if is_attached:
            assert read_value() == expected
        else:
            with pytest.raises(RuntimeError, match="restart the process"):
                read_value()


def test_a_pickle_loads_where_the_module_is_not_compiled(processors, model_file, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(type(processors[1])(model_file, add_eos=True)))
    script = "import pickle; print(pickle.load(open('pickle', 'rb')).encode('a token'))"
    result = run_command(sys.executable, "-c", script, cwd=tmp_path, env={"XDG_DATA_HOME": tmp_path})
    assert result.stdout == f"{processors[0].encode('a token', add_eos=True)}\n"


def test_the_pickled_state_of_sentencepieces_class_is_accepted(model_file):
    original = sentencepiece.SentencePieceProcessor(model_file, add_eos=True)
    restored = object.__new__(tokc.sentencepiece.SentencePieceProcessor)
    restored.__setstate__(original.__getstate__())
    assert restored.encode(PASSAGE) == original.encode(PASSAGE)


def test_a_pickle_keeps_the_tokenizer_that_was_given_to_from_compiled(processors):
    derived = processors[1].compiled.derive(added_tokens=["<new>"])
    processor = pickle.loads(pickle.dumps(tokc.sentencepiece.SentencePieceProcessor.from_compiled(derived)))
    assert processor.compiled.fingerprint == derived.fingerprint != processors[1].compiled.fingerprint


def test_an_option_assigned_later_applies_to_calls_that_run_on_sentencepiece(processors, model_file):
    def encode_before_and_after(processor):
        processor = type(processor)(model_file)
        before = processor.encode(b"\xff")
        processor._add_eos = True
        return before, processor.encode(b"\xff")

    assert compare_call(encode_before_and_after, processors)


@pytest.mark.parametrize("seed", generators.get_seeds(30))
def test_generated_models(build_tokenizer, seed):
    rng = random.Random(seed)
    proto = ModelProto.FromString(generators.generate_model_proto(rng))
    if seed % 3:  # The unknown piece has another text than `trainer_spec.unk_piece`, which may be a normal piece.
        proto.pieces[0].piece = "[UNK]"
        if seed % 3 == 2:
            proto.pieces.add(piece="<unk>")
    model = proto.SerializeToString()
    pair = (
        sentencepiece.SentencePieceProcessor(model_proto=model),
        tokc.sentencepiece.SentencePieceProcessor.from_compiled(build_tokenizer(Source("sentencepiece", model))),
    )
    assert compare_call(lambda p: [p.unk_id(), p.piece_to_id("no such piece")], pair)
    for _ in range(20):
        text = generators.generate_text(rng)
        assert compare_call(lambda p, text=text: p.encode(text, out_type=str), pair)
        has_succeeded = compare_call(lambda p, text=text: p.encode(text, out_type=str, emit_unk_piece=True), pair)
        assert has_succeeded == (pair[0].unk_id() != -1)
