"""Batches, Arrow columns and padded arrays."""

import numpy as np
import pyarrow as pa
import pytest

from support import hub

TEXTS = ["What is a tokenizer?", "", hub.PROSE, "東京"]


def test_batch_is_a_sequence_of_rows(bert):
    batch, rows = bert.encode_batch(iter(TEXTS)), [bert.encode(text) for text in TEXTS]
    assert (list(batch), batch[-1], batch[1::2], len(batch)) == (rows, rows[-1], rows[1::2], 4)
    assert batch.ids.dtype == np.uint32
    assert batch.ids[batch.bounds[2] : batch.bounds[3]].tolist() == rows[2]
    assert bert.encode_batch([]).bounds.tolist() == [0]
    with pytest.raises(IndexError):
        batch[4]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary(), pa.string_view()])
def test_arrow_input(bert, kind):
    array, rows = pa.array(["skipped", *TEXTS], kind)[1:], [bert.encode(text) for text in TEXTS]
    assert bert.encode_batch(array).tolist() == rows
    assert bert.encode_batch(pa.chunked_array([array[:1], array[:0], array[1:]])).tolist() == rows
    with pytest.raises(TypeError, match=r"null \(row 1\)"):
        bert.encode_batch(pa.array(["a", None], kind))


def test_column_that_needs_a_missing_pyarrow_is_iterated(bert):
    class Series(list):
        def __arrow_c_stream__(self):
            raise ImportError("as pandas does")

    assert bert.encode_batch(Series(TEXTS)).tolist() == [bert.encode(text) for text in TEXTS]


def test_arrow_stream_of_another_type_is_left_unread(bert):
    reader = pa.table({"text": TEXTS}).to_reader()
    with pytest.raises(TypeError, match="must hold strings"):
        bert.encode_batch(reader)
    assert reader.read_all().num_rows == len(TEXTS)


@pytest.mark.parametrize("method", ["__arrow_c_array__", "__arrow_c_stream__"])
def test_consumed_arrow_capsule_is_refused(bert, method):
    is_array = method == "__arrow_c_array__"
    capsules = getattr(pa.array(TEXTS) if is_array else pa.chunked_array([TEXTS]), method)()
    column = type("Column", (), {method: lambda self, requested_schema=None: capsules})()
    (pa.array if is_array else pa.chunked_array)(column)
    with pytest.raises(ValueError, match="already been taken"):
        bert.encode_batch(column)


def test_arrow_output_shares_memory_and_outlives_the_batch(bert):
    batch = bert.encode_batch(TEXTS)
    rows, address, array = batch.tolist(), batch.ids.ctypes.data, pa.array(batch)
    del batch
    array.validate(full=True)
    assert (array.to_pylist(), array.values.buffers()[1].address) == (rows, address)


@pytest.mark.parametrize("side", ["right", "left"])
def test_padded_pairs(build_tokenizer, side):
    tok, reference = hub.load_with_reference(build_tokenizer, "bert")
    reference = type(reference).from_str(reference.to_str())
    reference.enable_truncation(21)
    reference.enable_padding(direction=side, pad_to_multiple_of=8, pad_type_id=3)
    for query in ("a query", 3 * hub.PROSE):
        expected = reference.encode_batch([(query, text) for text in [*TEXTS, 9 * hub.PROSE]])
        for first in (query, [query] * 5):
            actual = tok.encode_padded(
                first, [*TEXTS, 9 * hub.PROSE], max_length=21, pad_side=side, pad_multiple=8, pad_type_id=3
            )
            assert {key: (value.dtype, value.tolist()) for key, value in actual.items()} == {
                "input_ids": (np.int64, [row.ids for row in expected]),
                "attention_mask": (np.int64, [row.attention_mask for row in expected]),
                "token_type_ids": (np.int64, [row.type_ids for row in expected]),
            }


def test_padding_needs_an_id_and_never_truncates(gpt2):
    with pytest.raises(ValueError, match="pad_id"):
        gpt2.encode_padded(TEXTS)
    padded = gpt2.encode_padded(TEXTS, pad_id=7, pad_to=3)
    assert (list(padded), padded["input_ids"].shape) == (["input_ids", "attention_mask"], (4, gpt2.count(hub.PROSE)))


def test_numpy_reads_a_batch_as_its_rows(gpt2):
    batch = gpt2.encode_batch(["one two", "three four"])
    assert np.array(batch).tolist() == np.asarray(batch, np.int32).tolist() == list(batch)
    with pytest.raises(ValueError, match="inhomogeneous"):
        np.array(gpt2.encode_batch(TEXTS))
    with pytest.raises(TypeError):
        memoryview(batch)


def test_arrays_are_read_only_and_outlive_the_batch(gpt2):
    ids = gpt2.encode_batch(["one two"]).ids
    gpt2.encode_batch(["three four"])
    assert (ids.tolist(), ids.flags.writeable) == (gpt2.encode("one two"), False)


@pytest.mark.parametrize("index_type", [pa.int8(), pa.uint16(), pa.int32(), pa.int64()])
@pytest.mark.parametrize("value_type", [pa.string(), pa.large_string(), pa.string_view()])
def test_dictionary_column(bert, index_type, value_type):
    def make_column(indexes):
        return pa.DictionaryArray.from_arrays(
            pa.array(indexes, index_type), pa.array(["", *TEXTS, None], value_type)[1:]
        )

    indexes = [3, 0, 2, 2, 1]
    column, rows = make_column([1, *indexes])[1:], [bert.encode(TEXTS[index]) for index in indexes]
    assert bert.encode_batch(column).tolist() == rows
    assert bert.encode_batch(pa.chunked_array([column[:2], column[2:]])).tolist() == rows
    for null_index in (None, len(TEXTS)):
        with pytest.raises(TypeError, match=r"null \(row 1\)"):
            bert.encode_batch(make_column([0, null_index]))


def test_run_end_encoded_column(bert):
    column = pa.RunEndEncodedArray.from_arrays([2, 3, 6, 7], TEXTS)[1:]
    assert bert.encode_batch(column).tolist() == [bert.encode(text) for text in column.to_pylist()]


def test_empty_column_of_any_type_has_no_rows(bert):
    for column in (pa.array([]), pa.array([], pa.float64()), pa.chunked_array([], pa.null())):
        assert bert.encode_batch(column).tolist() == []
    with pytest.raises(TypeError, match=r"null \(row 0\)"):
        bert.encode_batch(pa.array([None]))


@pytest.mark.parametrize("dtype", ["int32", np.uint32, np.dtype("int64"), int])
@pytest.mark.parametrize("side", ["right", "left"])
def test_padded_dtype(bert, dtype, side):
    options = {"pad_side": side, "pad_id": 7, "pad_type_id": 3}
    expected = bert.encode_padded("a query", TEXTS, **options)
    actual = bert.encode_padded("a query", TEXTS, dtype=dtype, **options)
    assert {key: (array.dtype, array.tolist()) for key, array in actual.items()} == {
        key: (np.dtype(dtype), array.tolist()) for key, array in expected.items()
    }
