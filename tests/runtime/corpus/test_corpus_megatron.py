"""Megatron's own reader opens the shards. `make install-readers` installs it, and `make test-megatron` adds PyTorch."""

import importlib
import os
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock, patch

import pytest

from support.corpus import (  # noqa: F401
    encode_reference,
    format_jsonl,
    generate_documents,
    generic_tokenizer,
    read_sequences,
    write_file,
)
from tokc.corpus import Shards, encode, merge

pytestmark = pytest.mark.slow

TEXTS = ["", *generate_documents(100), "", "end"]


@pytest.fixture(scope="module")
def indexed_dataset():
    """Megatron's module, unmodified. It uses only a base class of PyTorch, so a mock avoids installing it."""
    spec = find_spec("megatron")
    if spec is None:
        (pytest.fail if os.environ.get("TOKC_TEST_REQUIRE_TOOLS") else pytest.skip)("needs `make install-readers`")
    name = "megatron.core.datasets.indexed_dataset"
    if find_spec("torch"):
        return importlib.import_module(name)
    torch = MagicMock()
    torch.utils.data.Dataset = object
    core = ModuleType("megatron.core")  # Its __init__.py imports the whole training framework.
    core.__path__ = [str(Path(path, "core")) for path in spec.submodule_search_locations]
    with patch.dict(sys.modules, {"torch": torch, "megatron.core": core, "megatron.core.utils": MagicMock()}):
        return importlib.import_module(name)


@pytest.fixture(params=["uint16", "int32"])
def shards(request, tok, tmp_path):
    if request.param == "int32":
        tok = tok.derive(added_tokens=[f"<extra {number}>" for number in range(66_000)])
    path = write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS))
    encode(tok, path, tmp_path / "out", add_special_tokens=False, separator="<eos>", shard_size=9000)
    shards = Shards(tmp_path / "out")
    assert shards.manifest["dtype"] == request.param
    return shards


@pytest.mark.parametrize("mmap", [True, False])
def test_megatron_reads_each_document(indexed_dataset, shards, mmap):
    actual = []
    for prefix in shards.prefixes:
        data = indexed_dataset.IndexedDataset(prefix, mmap=mmap)
        bounds = data.document_indices.tolist()
        for first, stop in pairwise(bounds):
            actual.append([id for sequence in range(first, stop) for id in data[sequence].tolist()])
    assert actual == encode_reference(TEXTS, template=False, separator=1)


def test_merged_shards_equal_megatrons_output(indexed_dataset, shards, tmp_path):
    dtype = shards[0].dtype.type
    merged, direct = (
        indexed_dataset.IndexedDatasetBuilder(str(tmp_path / f"{name}.bin"), dtype) for name in ("merged", "direct")
    )
    for prefix in shards.prefixes:
        merged.add_index(prefix)
    for row in encode_reference(TEXTS, template=False, separator=1):
        direct.add_document(row, [len(row)] if row else [])
    merged.finalize(str(tmp_path / "merged.idx"))
    direct.finalize(str(tmp_path / "direct.idx"))
    merge(tmp_path / "out", tmp_path / "merged")
    for suffix in (".bin", ".idx"):
        assert (tmp_path / f"merged/shard-000000-000000{suffix}").read_bytes() == (
            tmp_path / f"direct{suffix}"
        ).read_bytes()
        assert (tmp_path / f"merged{suffix}").read_bytes() == (tmp_path / f"direct{suffix}").read_bytes()


def test_megatron_reads_a_packed_row_as_a_document_of_sequences(indexed_dataset, tok, tmp_path):
    encode(tok, write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS)), tmp_path / "out", pack=100)
    shards = Shards(tmp_path / "out")
    data = indexed_dataset.IndexedDataset(*shards.prefixes)
    assert [data[index].tolist() for index in range(len(data))] == [ids for ids, _ in read_sequences(shards)]
    assert [data.sequence_lengths[start:stop].sum() for start, stop in pairwise(data.document_indices)] == list(
        map(len, shards)
    )


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_megatron_builds_a_blended_data_set_though_the_input_ends_just_past_a_shard(tok, tmp_path):
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

    data = format_jsonl([*TEXTS, *TEXTS, "a"])
    encode(tok, write_file(tmp_path / "a.jsonl", data), tmp_path / "out", shard_size=len(data) // 2 - 20, separator=1)
    shards = Shards(tmp_path / "out")
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=128,
        blend=(shards.prefixes, None),
        split="100,0,0",
        path_to_cache=str(tmp_path / "cache"),
        tokenizer=SimpleNamespace(eod=1, pad=None, vocab_size=tok.vocab_size, unique_identifiers={"class": "test"}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    dataset, *_ = BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config).build()
    assert len(dataset) >= shards.manifest["tokens"] // 128 - len(shards.prefixes) - 1
    assert len(dataset[len(dataset) - 1]["tokens"]) == 128
