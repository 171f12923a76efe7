"""Archives an example of each format that users store, as written by the installed release of tokc.

    python tests/stored/write_fixture.py tests/fixtures/stored-VERSION.tar.xz PYTHON...

Run it once for each release, on x86-64 Linux, and never regenerate an archive. Each PYTHON gets its own binaries.
"""

import base64
import io
import json
import lzma
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from observe import PAIR, TEXT, observe_value

# Manifests and one pickle hold absolute paths. The tests replace this prefix with the extraction directory.
ROOT = Path("/tmp/tokc-stored")
SHARD_FORMATS = ("megatron", "npy", "parquet")
SHARD_OPTIONS = {"shard_size": 600, "separator": "</s>"}
COMPILE_ARGUMENTS = {
    "stored_bpe": ["sources/bpe", "--transformers"],
    "stored_ranks": ["sources/ranks.tiktoken", "--pattern", "gpt2"],
    "stored_unigram": ["sources/unigram.model"],
}
DOCUMENTS = [f"{index} {(TEXT, PAIR, 'The end.')[index % 3]}" if index != 4 else "" for index in range(40)]


def write_sources():
    import sentencepiece
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import TokenizersBackend

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<s>", "</s>", "<pad>"]}
    bpe.train_from_iterator(DOCUMENTS, trainers.BpeTrainer(vocab_size=300, show_progress=False, **options))
    bpe.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A </s> $B:1", [("<s>", 0), ("</s>", 1)])
    TokenizersBackend(tokenizer_object=bpe, pad_token="<pad>").save_pretrained("sources/bpe")

    tokens = [bytes([byte]) for byte in range(256)] + [b"Th", b"The", b" f", b"ox", b" fox", b"12", b"123"]
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    Path("sources/ranks.tiktoken").write_bytes(b"".join(lines))

    model = io.BytesIO()
    options = {"hard_vocab_limit": False, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(DOCUMENTS), model_writer=model, vocab_size=80, **options
    )
    Path("sources/unigram.model").write_bytes(model.getvalue())


def write_packages(pythons):
    for python in pythons:
        for name, arguments in COMPILE_ARGUMENTS.items():
            command = [sys.executable, "-m", "tokc", "compile", *arguments, "--name", name, "--python", python]
            wheel = ["--wheel", "wheels"] if name == "stored_bpe" else []
            subprocess.run([*command, "--out", "packages", *wheel], env=os.environ | {"CFLAGS": "-Os"}, check=True)
            # Without zip's own compression, xz stores the binaries that a wheel shares with a package only once.
            for path in Path("wheels").glob("*.whl"):
                with (
                    zipfile.ZipFile(io.BytesIO(path.read_bytes())) as compressed_wheel,
                    zipfile.ZipFile(path, "w") as uncompressed_wheel,
                ):
                    for member in compressed_wheel.infolist():
                        uncompressed_wheel.writestr(member, compressed_wheel.read(member), zipfile.ZIP_STORED)


def write_shards(tokenizer):
    import tokc.corpus

    lines = [json.dumps({"text": document}) + "\n" for document in DOCUMENTS]
    Path("inputs").mkdir()
    Path("inputs/clean.jsonl").write_text("".join(lines))
    Path("inputs/bad_record.jsonl").write_text("".join([*lines[:30], "{broken\n", *lines[30:]]))
    for shard_format in SHARD_FORMATS:
        options = SHARD_OPTIONS | {"format": shard_format, "threads": 1}
        tokc.corpus.encode(tokenizer, "inputs/clean.jsonl", f"finished/{shard_format}", **options)
        try:
            tokc.corpus.encode(tokenizer, "inputs/bad_record.jsonl", f"unfinished/{shard_format}", **options)
        except tokc.corpus.BadRecordError:
            continue
        raise AssertionError("the job did not stop at the bad record")


def write_pickles(tokenizer):
    from transformers import AutoTokenizer

    import tokc.corpus
    import tokc.hf
    import tokc.sentencepiece
    import tokc.tiktoken

    derived = tokenizer.derive(added_tokens=["[NEW]"], template=None)
    encoding_with_overflow = tokenizer.encode_full(TEXT, PAIR, max_length=24, stride=2)
    wrapped = tokc.hf.wrap(AutoTokenizer.from_pretrained("sources/bpe"), compile=False)
    wrapped.add_tokens(["[NEW]"])
    padded = wrapped([TEXT, PAIR], padding=True, padding_side="left", return_offsets_mapping=True)
    overflow_options = {"truncation": True, "max_length": 16, "stride": 2, "return_overflowing_tokens": True}
    values = {
        "tokenizer-loaded": tokenizer,
        "tokenizer-derived": derived,
        "encoding-derived": derived.encode_full(TEXT),
        "encoding-with-windows": encoding_with_overflow,
        "encoding-window": encoding_with_overflow.overflowing[0],
        "encoding-padded": padded.encodings[1],
        "transformers-wrapped": wrapped,
        "batch-lazy": wrapped([TEXT, PAIR], [PAIR, TEXT], padding=True, truncation=True, max_length=30),
        "batch-padded": padded,
        "batch-overflowing": wrapped([TEXT, PAIR], padding=True, **overflow_options),
        "tiktoken-encoding": tokc.tiktoken.Encoding.from_compiled(tokc.load("stored_ranks"), "ranks", {"<|end|>": 270}),
        "sentencepiece-processor": tokc.sentencepiece.SentencePieceProcessor("sources/unigram.model", add_eos=True),
        "tokenizer-imported": tokenizer,
        "shards-reader": tokc.corpus.Shards("finished/npy"),
    }
    Path("pickles").mkdir()
    for name, value in values.items():
        if name == "tokenizer-imported":  # The pickle of an importable package does not name tokc.
            sys.path.append(str(ROOT / "packages"))
        protocol = 0 if name == "shards-reader" else pickle.DEFAULT_PROTOCOL  # In protocol 0, a path can be replaced.
        Path("pickles", f"{name}.pickle").write_bytes(pickle.dumps(value, protocol))
    Path("observations.json").write_text(
        json.dumps({name: observe_value(name, value) for name, value in values.items()})
    )


def write_archive(path):
    def exclude_bytecode(member):
        return None if "__pycache__" in member.name else member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        archive.add(".", filter=exclude_bytecode)


def main():
    import tokc

    archive_path = Path(sys.argv[1]).absolute()
    ROOT.mkdir()
    os.chdir(ROOT)
    os.environ["TOKC_PATH"] = str(ROOT / "packages")
    write_sources()
    write_packages(sys.argv[2:])
    write_shards(tokc.load("stored_bpe"))
    write_pickles(tokc.load("stored_bpe"))
    write_archive(archive_path)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
