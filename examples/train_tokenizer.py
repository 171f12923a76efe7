"""Trains tokenizer.json, the small byte-level BPE that the demo uses, on this project's own text."""

from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

EXAMPLES_DIRECTORY = Path(__file__).resolve().parent
TRAINING_FILE_PATTERNS = [
    "README.md",
    "LICENSE",
    "docs/*.md",
    "compiler/**/*.py",
    "runtime/**/*.py",
    "templates/**/*.[ch]",
]


def main() -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=4096,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train(
        [str(path) for pattern in TRAINING_FILE_PATTERNS for path in sorted(EXAMPLES_DIRECTORY.parent.glob(pattern))],
        trainer,
    )
    tokenizer.save(str(EXAMPLES_DIRECTORY / "tokenizer.json"), pretty=False)


if __name__ == "__main__":
    main()
