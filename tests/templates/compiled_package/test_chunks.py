import random
import re
from itertools import pairwise

import pytest

from support import hub
from tokc.compiler.verify.inputs import load_edge_case_texts
from tokc.templates.compiled_package import chunking


@pytest.mark.parametrize("name", hub.MODELS)
def test_chunks_cover_the_text_and_fit(build_tokenizer, name):
    tok, reference = hub.load_with_reference(build_tokenizer, name)
    rng = random.Random(0)
    for _ in range(60):
        text = "".join(rng.choices([hub.PROSE] * 50 + [*load_edge_case_texts()], k=6))
        max_tokens, overlap = rng.randrange(24, 90), rng.choice([0, 0, 4, 12])
        chunks = tok.chunk(text, max_tokens, overlap)
        assert (chunks[0].start, chunks[-1].end) == (0, len(text))
        for chunk in chunks:
            assert chunk.text == text[chunk.start : chunk.end]
            assert len(reference.encode(chunk.text)) <= max_tokens
        for first, second in pairwise(chunks):
            assert first.start < second.start <= first.end < second.end
            assert tok.count(text[second.start : first.end], add_special_tokens=False) <= overlap
        byte_chunks = tok.chunk(text.encode(), max_tokens, overlap)
        assert [text.encode()[chunk.start : chunk.end] for chunk in byte_chunks] == [
            chunk.text.encode() for chunk in chunks
        ]


def test_chunks_end_at_the_preferred_boundary_that_leaves_them_half_full(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "bert")
    paragraph = "One two three four. Five six seven eight.\n\n"
    assert [chunk.text for chunk in tok.chunk(2 * paragraph, 18)] == [paragraph] * 2
    assert [chunk.text for chunk in tok.chunk(paragraph, 9)] == ["One two three four. ", "Five six seven eight.\n\n"]
    assert [chunk.text for chunk in tok.chunk("one tokenization two", 4)] == ["one ", "tokenization ", "two"]
    assert tok.chunk("", 9) == []


def test_chunks_overlap_by_whole_words(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "bert")
    assert [chunk.text for chunk in tok.chunk("a b c d e f g", 6, overlap=2)] == ["a b c d ", "c d e f ", "e f g"]


def test_a_text_that_fits_is_one_chunk(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "bert")
    for word_count in range(1, 40):  # Part of this word takes more tokens than the whole.
        text = "international " * word_count
        assert [chunk.text for chunk in tok.chunk(text, tok.count(text))] == [text]


class CountingTokenizer:
    """Counts the characters that are passed to a tokenizer."""

    def __init__(self, tok):
        self.tok, self.char_count = tok, 0

    def __getattr__(self, name):
        def call(*texts, **options):
            self.char_count += sum(map(len, texts))
            return getattr(self.tok, name)(*texts, **options)

        return call


@pytest.mark.parametrize("name", hub.MODELS)
@pytest.mark.parametrize("unit", ["a", " ", "7", "\u0301", "東京", "𓀀", "\0 ", "<|endoftext|[SEP</s", hub.PROSE])
def test_total_encoded_length_is_linear_in_the_text_length(build_tokenizer, name, unit):
    run = unit * (10_000 // len(unit))
    text = f"{hub.PROSE}{run}{hub.PROSE}{run}"
    for overlap in (0, 16):
        counting_tok = CountingTokenizer(hub.load_with_reference(build_tokenizer, name)[0])
        assert chunking.chunk(counting_tok, text, 128, overlap)[-1].end == len(text)
        assert counting_tok.char_count < 16 * len(text)


def test_invalid_arguments_are_refused(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "gpt2")
    for arguments, message in [
        (("ab 𓀀", 2), "character 3 alone"),
        (("a", 0), "must exceed"),
        (("a", 4, 4), "from 0 to 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            tok.chunk(*arguments)


def get_chunk_texts(tok, *arguments, **options):
    return [chunk.text for chunk in tok.chunk(*arguments, **options)]


def generate_markdown(rng):
    """Returns a hard-wrapped document, and the positions at which its sentences and headings start."""
    text, starts = "", set()
    words = [
        "the",
        "Paris",
        "`code`",
        "Dr. Smith",
        "e.g. France",
        "J. K. Rowling",
        "Fig. 3",
        "U.S. Army",
        "3.14",
        "cat",
    ]
    for _ in range(60):
        for _ in range(rng.choice([0, 0, 1, 2])):
            starts.add(len(text))
            text += rng.choice(["## 2. A heading\n\n", "# Title\n", "Title\n=====\n\n"])
        for _ in range(rng.randint(1, 9)):
            starts.add(len(text))
            sentence = ["The", *rng.choices(words, k=rng.randint(1, 8)), "ends."]
            text += "".join(word + rng.choice(" " * 9 + "\n") for word in sentence)
        text = text[:-1] + "\n\n"
    return text, starts


@pytest.mark.parametrize("name", ["bert", "gpt2"])
@pytest.mark.parametrize("overlap", [0, 32])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_chunks_start_at_sentences_and_never_end_on_a_heading(build_tokenizer, name, overlap, newline):
    tok, _ = hub.load_with_reference(build_tokenizer, name)
    original, starts = generate_markdown(random.Random(0))
    text = original.replace("\n", newline)
    chunks = tok.chunk(text, 128, overlap)
    assert 40 < len(chunks) < 2 * tok.count(text) / (126 - overlap)
    for chunk in chunks:
        first_char = chunk.end - len(chunk.text.lstrip())
        assert len(text[:first_char].replace(newline, "\n")) in starts, chunk
        assert chunk.text.rstrip().endswith("ends."), chunk
    overlap_count = sum(second.start < first.end for first, second in pairwise(chunks))
    assert overlap_count > len(chunks) / 2 if overlap else overlap_count == 0


def test_long_sentence_is_not_split_after_an_abbreviation(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "bert")
    assert get_chunk_texts(tok, "we all went to see Dr. Smith today", 9) == ["we all went to see ", "Dr. Smith today"]


def test_separators_apply_in_order_of_preference(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "bert")
    code = "def a(): b; c\ndef d(): e; f; g; h"
    expected = ["def a(): b; c\n", "def d(): e; f; ", "g; h"]
    assert get_chunk_texts(tok, code, 12, separators=["\ndef ", "; "]) == expected
    assert get_chunk_texts(tok, code, 12, separators=[re.compile(r"\n(?=def)"), re.compile(r";\s")]) == expected
    assert get_chunk_texts(tok, "a|b|c d e|f g", 9, overlap=2, separators=["|"]) == ["a|b|", "b|c d e|", "f g"]
    assert get_chunk_texts(tok, "one tokenization two", 4, separators=["|"]) == ["one ", "tokenization ", "two"]
    assert get_chunk_texts(tok, "one tokenization", 4, separators=["|", ""]) == ["one token", "ization"]
    for separators in ("\n", ["\n", b"\n"]):
        with pytest.raises(TypeError, match="separators"):
            tok.chunk("a", 9, separators=separators)


@pytest.mark.parametrize("name", hub.MODELS)
@pytest.mark.parametrize("filler", ["\x01", "\u200b", " ", "\x01 ", "\n"])
@pytest.mark.parametrize("position", [0, 26 * 100])
def test_characters_with_no_token_do_not_multiply_the_chunks(build_tokenizer, name, filler, position):
    tok, _ = hub.load_with_reference(build_tokenizer, name)
    prose = "A plain sentence of text. " * 400
    text = prose[:position] + filler * 4000 + prose[position:]
    assert len(tok.chunk(text, 512, 64)) <= tok.count(text) / (512 - 64) + 4
