"""TRL's `SFTTrainer` reads Parquet shards as they are. It needs PyTorch, so `make test-trl` runs this."""

import math
from itertools import accumulate, pairwise

import pytest
from tokenizers import Tokenizer

from support.corpus import (  # noqa: F401
    CHAT_TEMPLATE,
    format_records,
    generate_conversations,
    generic_tokenizer,
    train_reference_json,
    write_file,
)
from tokc.corpus import encode

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")
transformers = pytest.importorskip("transformers")

RECORDS = generate_conversations(30)
ROW_LENGTH = 4096


def create_trainer(dataset, directory, **settings):
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(train_reference_json()), eos_token="<eos>", chat_template=CHAT_TEMPLATE
    )
    model_config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1
    )
    config = trl.SFTConfig(
        str(directory), max_steps=3, per_device_train_batch_size=1, use_cpu=True, bf16=False, report_to=[], **settings
    )
    return trl.SFTTrainer(
        transformers.LlamaForCausalLM(model_config), config, train_dataset=dataset, processing_class=tokenizer
    )


def get_sequences(dataset):
    return sorted(
        (row["input_ids"][start:stop], row["labels"][start:stop])
        for row in dataset
        for start, stop in pairwise([0, *accumulate(row.get("seq_lengths", [len(row["input_ids"])]))])
    )


@pytest.mark.parametrize("pack", [None, ROW_LENGTH])
def test_training_runs_and_the_labels_equal_trls(tok, tmp_path, monkeypatch, pack):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    path = write_file(tmp_path / "a.jsonl", format_records(RECORDS))
    tok = tok.derive(chat_template=CHAT_TEMPLATE)
    encode(tok, path, tmp_path / "out", format="parquet", chat=True, pack=pack, shard_size=20_000)
    shards = datasets.load_dataset("parquet", data_files=f"{tmp_path}/out/*.parquet", split="train", cache_dir=tmp_path)
    trainer = create_trainer(shards, tmp_path / "run", max_length=None)

    conversations = datasets.load_dataset("json", data_files=str(path), split="train", cache_dir=tmp_path)
    settings = {"assistant_only_loss": True, "packing": bool(pack), "max_length": ROW_LENGTH}
    expected = create_trainer(conversations, tmp_path / "reference", **settings).train_dataset
    assert get_sequences(trainer.train_dataset) == get_sequences(expected)

    if pack:
        row = trainer.train_dataset[0]
        position_ids = trainer.data_collator([row])["position_ids"][0].tolist()
        assert position_ids == [offset for length in row["seq_lengths"] for offset in range(length)]
    result = trainer.train()
    assert result.global_step == 3 and result.training_loss == pytest.approx(math.log(tok.vocab_size), rel=0.1)
