"""Seeded generators of regexes, whole tokenizers and texts. TOKC_TEST_SEEDS=START:STOP picks other seeds."""

import base64
import json
import os
from functools import cache

import sentencepiece
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS

COMMON_CHARS = list("aaabbbcs   \n'.,12A")
RARE_STRINGS = [
    *"\t\r-_#?B3▁éÉßſİﬁ²Ａ中文ー。한😀©\u00a0\u3000\u0085\x01\x00\uffff",
    *"\u0301\u0323\u0338\u200d\u1100\u1161\u11a8\u0915\u094d\u0958\u0600\u0f73",
    *("\r\n", "e\u0301", "  ", "'s", "<s>", "</w>", "##", "ab", "<unk>", "[X]"),
]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
CLASSES = [r"\s", r"\S", r"\d", r"\w", r"\p{L}", r"\p{Lu}", r"\p{M}", "[ab]", r"[^\s\p{L}]", "[^a]", r"[\r\n]", "."]
ANCHORS = ["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B"]
GPT4_STYLE_REGEX = (
    r"(?i:'s|'t|'re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GRAMMARS = [
    GPT4_STYLE_REGEX,
    r"\p{Lu}*[\p{Ll}\p{Lo}\p{M}]+|\p{Lu}+|\s+",
    r"\s+",
    r" {2,}",
]


def get_seeds(count):
    start, _, stop = os.environ.get("TOKC_TEST_SEEDS", f"0:{count}").partition(":")
    return range(int(start), int(stop))


def generate_text(rng, max_length=30, extra=()):
    rare_strings = [*rng.sample(RARE_STRINGS, rng.randrange(6)), *extra]
    alphabet = COMMON_CHARS + rare_strings * rng.choice([1, 1, 4])
    return "".join(rng.choice(alphabet) * rng.choice([1] * 12 + [2, 3, 20]) for _ in range(rng.randrange(max_length)))


def generate_regex(rng, depth=3):
    selector = rng.random()
    if depth == 0 or selector < 0.2:
        return rng.choice([*"ab 's1", "ss", "ß", "\n", r"\.", *CLASSES])
    if selector < 0.45:
        return "".join(generate_regex(rng, depth - 1) for _ in range(rng.randint(2, 3)))
    if selector < 0.6:
        return "(?:" + "|".join(generate_regex(rng, depth - 1) for _ in range(rng.randint(2, 3))) + ")"
    if selector < 0.85:
        count = rng.choice(["?", "*", "+", "+", "{2}", "{1,3}", "{,2}", "{2,}"]) + rng.choice(["", "", "", "?", "+"])
        return f"(?:{generate_regex(rng, depth - 1)}){count}"
    if selector < 0.88:
        return rng.choice(ANCHORS)
    if selector < 0.91:
        return f"(?<{rng.choice('=!')}{rng.choice(['a', 'ab|1', ' ', *CLASSES])})"
    return f"({rng.choice(['?=', '?!', '?!', '?>', '?i:', '?m:', ''])}{generate_regex(rng, depth - 1)})"


def generate_pattern(rng):
    selector = rng.random()
    if selector < 0.35:
        return {"String": rng.choice([" ", " ", "a", "ab", "  ", "\n", "▁", "."])}
    return {"Regex": rng.choice(GRAMMARS) if selector < 0.6 else generate_regex(rng, 2)}


@cache
def load_charsmap(name="nmt_nfkc"):
    normalizer = sentencepiece.SentencePieceNormalizer(rule_name=name)
    proto = ModelProto()
    proto.normalizer_spec.ParseFromString(normalizer.serialized_normalizer_spec())
    return proto.normalizer_spec.precompiled_charsmap


def generate_bool(rng, probability=0.5):
    return rng.random() < probability


def generate_normalizer(rng):
    kind = rng.choice(
        ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "BertNormalizer", "Strip", "Prepend"]
        + ["Precompiled", "Replace"] * 3
        + ["ByteLevel"] * generate_bool(rng, 0.3)
    )
    bert = {name: generate_bool(rng) for name in ("clean_text", "handle_chinese_chars", "lowercase")}
    return {"type": kind} | {
        "BertNormalizer": bert | {"strip_accents": rng.choice([None, True, False])},
        "Strip": {"strip_left": generate_bool(rng), "strip_right": generate_bool(rng)},
        "Prepend": {"prepend": rng.choice(["▁", "▁", " ", "ab"])},
        "Precompiled": {"precompiled_charsmap": base64.b64encode(load_charsmap()).decode()},
        "Replace": {"pattern": generate_pattern(rng), "content": rng.choice(["", " ", "▁", "▁", "b", "é "])},
    }.get(kind, {})


def generate_metaspace(rng):
    scheme = rng.choice(["always", "first", "never"])
    return {
        "type": "Metaspace",
        "replacement": rng.choice("▁▁▁_"),
        "prepend_scheme": scheme,
        "split": generate_bool(rng),
    }


def generate_byte_level(rng):
    return {"type": "ByteLevel"} | {
        name: generate_bool(rng) for name in ("add_prefix_space", "trim_offsets", "use_regex")
    }


def generate_pre_tokenizer(rng):
    return rng.choice(
        [
            *({"type": kind} for kind in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer", "UnicodeScripts")),
            *[
                {
                    "type": "Split",
                    "pattern": generate_pattern(rng),
                    "behavior": rng.choice(BEHAVIORS),
                    "invert": generate_bool(rng, 0.2),
                }
            ]
            * 5,
            *[generate_metaspace(rng)] * 3,
            generate_byte_level(rng),
            {"type": "Punctuation", "behavior": rng.choice(BEHAVIORS)},
            {"type": "Digits", "individual_digits": generate_bool(rng)},
            {"type": "CharDelimiterSplit", "delimiter": rng.choice("a -")},
            {"type": "FixedLength", "length": rng.randint(1, 5)},
        ]
    )


def generate_decoder(rng):
    return rng.choice(
        [
            *[{"type": "ByteFallback"}, {"type": "Fuse"}] * 2,
            generate_byte_level(rng),
            generate_metaspace(rng),
            {"type": "Replace", "pattern": generate_pattern(rng), "content": rng.choice(["", " ", "é"])},
            {
                "type": "Strip",
                "content": rng.choice(" ▁a"),
                "start": rng.randrange(3),
                "stop": rng.choice([0, 0, 1]),
            },
            {"type": "WordPiece", "prefix": "##", "cleanup": generate_bool(rng)},
            {"type": "BPEDecoder", "suffix": rng.choice(["</w>", "b"])},
            {"type": "CTC", "pad_token": "a", "word_delimiter_token": "b", "cleanup": generate_bool(rng)},
        ]
    )


def generate_post_processor(rng):
    cls_and_sep = {"cls": ["<s>", 1], "sep": ["</s>", 2]}
    single, pair = rng.choice([("<s> $A", "<s> $A <s>:1 $B:1"), ("$A:2 </s>", "$B:3 </s> $A"), ("$A", "$A $B")])
    template = tokenizers.processors.TemplateProcessing(single, pair, [("<s>", 1), ("</s>", 2)])
    processor = rng.choice(
        [
            json.loads(template.__getstate__()),
            {"type": "BertProcessing"} | cls_and_sep,
            {"type": "RobertaProcessing", "trim_offsets": generate_bool(rng), "add_prefix_space": generate_bool(rng)}
            | cls_and_sep,
        ]
    )
    return rng.choice(
        [
            None,
            generate_byte_level(rng),
            processor,
            processor,
            {"type": "Sequence", "processors": [generate_byte_level(rng), processor]},
        ]
    )


def wrap_in_sequence(field, parts):
    return {"type": "Sequence", field: parts} if len(parts) > 1 else parts[0] if parts else None


def sample_substrings(rng, words, count):
    starts = ((word, rng.randrange(len(word))) for word in rng.choices(words, k=count))
    return [word[index : index + rng.randint(2, 5)] for word, index in starts]


def generate_byte_tokens(rng):
    return [f"<0x{byte:02X}>" for byte in range(256) if byte != rng.choice([-1, 0xA9])] if generate_bool(rng) else []


def generate_bpe(rng, words, alphabet):
    prefix, suffix = "##" * generate_bool(rng, 0.15), "</w>" * generate_bool(rng, 0.15)
    byte_tokens = generate_byte_tokens(rng)
    tokens = ["<unk>", *byte_tokens, *(a + char + b for char in alphabet for a in {"", prefix} for b in {"", suffix})]
    merges = []
    for word in rng.choices(words, k=40):
        symbols = [prefix * bool(k) + char + suffix * (k == len(word) - 1) for k, char in enumerate(word)]
        for _ in range(rng.randrange(min(len(word), 8))):
            index = rng.randrange(len(symbols) - 1)
            if symbols[index] in tokens and symbols[index + 1] in tokens:
                merges.append(symbols[index : index + 2])
                symbols[index : index + 2] = [symbols[index] + symbols[index + 1][len(prefix) :]]
                tokens.append(symbols[index])
    if generate_bool(rng, 0.1) and "a" in tokens and not prefix:
        merges.append(["<unk>", "a"])
        tokens.append("<unk>a")
    if generate_bool(rng):
        rng.shuffle(merges)
    return {
        "type": "BPE",
        "vocab": assign_ids(sorted({*tokens, *sample_substrings(rng, words, 10)})),
        "merges": merges,
        "unk_token": rng.choice([None, "<unk>", "<unk>"]),
        "continuing_subword_prefix": prefix or None,
        "end_of_word_suffix": suffix or None,
        "fuse_unk": generate_bool(rng),
        "byte_fallback": bool(byte_tokens),
        "ignore_merges": generate_bool(rng, 0.4),
    }


def assign_ids(tokens):
    return {token: id_ for id_, token in enumerate(dict.fromkeys(tokens))}


def generate_score(rng):
    """Returns one of few distinct values, so that sums tie, or differ only by rounding."""
    return rng.choice([-1.1, -2.2, -3.3, -2.0, -4.0, -7.7, -rng.random() * 9])


def generate_model(rng, words, alphabet, kinds):
    kind, pieces = rng.choice(kinds), sample_substrings(rng, words, 50)
    if kind == "BPE":
        return generate_bpe(rng, words, alphabet)
    if kind == "Unigram":
        byte_tokens = generate_byte_tokens(rng)
        vocab = [[token, generate_score(rng)] for token in ["<unk>", "<s>", *alphabet, *pieces, *byte_tokens]]
        return {
            "type": kind,
            "unk_id": 0 if generate_bool(rng, 0.95) else None,
            "vocab": vocab,
            "byte_fallback": bool(byte_tokens),
        }
    if kind == "WordLevel":
        return {"type": kind, "unk_token": "<unk>", "vocab": assign_ids(["<unk>", *words[:40], *pieces])}
    prefix = rng.choice(["##", "##", ""])
    vocab = assign_ids(["<unk>", *alphabet, *pieces, *(prefix + part for part in [*alphabet, *pieces[::2]])])
    options = {"continuing_subword_prefix": prefix, "max_input_chars_per_word": rng.choice([6, 100])}
    return {"type": kind, "unk_token": "<unk>", "vocab": vocab} | options


def generate_added_token(rng, content):
    probabilities = {"single_word": 0.2, "lstrip": 0.2, "rstrip": 0.2, "normalized": 0.4, "special": 0.5}
    return {"id": 0, "content": content} | {
        name: generate_bool(rng, probability) for name, probability in probabilities.items()
    }


def generate_pipeline(rng):
    pre_tokenizers = [generate_pre_tokenizer(rng) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
    kinds = ["BPE"] * 4 + ["Unigram"] * 3 + ["WordPiece", "WordLevel"]
    return generate_tokenizer_json(rng, pre_tokenizers + [generate_byte_level(rng)] * generate_bool(rng, 0.25), kinds)


def generate_word_unigram(rng):
    """A Unigram model with intra-pre-token split points, across which rounding errors accumulate."""
    space_splitters = rng.choice(
        [[], [{"type": "WhitespaceSplit"}], [{"type": "WhitespaceSplit"}], [generate_pre_tokenizer(rng)]]
    )
    metaspace = generate_metaspace(rng) | (
        {"prepend_scheme": "always", "split": True} if generate_bool(rng, 0.7) else {}
    )
    return generate_tokenizer_json(
        rng, [*space_splitters, metaspace, *[generate_pre_tokenizer(rng)] * generate_bool(rng, 0.15)], ["Unigram"]
    )


def generate_tokenizer_json(rng, pre_tokenizers, kinds):
    """A tokenizer.json whose vocabulary is sampled from its own pipeline's output on random text."""
    contents = rng.sample(["<s>", "<s>a", "[X]", "<unk>", "ab", "\n", "  ", "É", "中", "bc."], rng.randrange(4))
    document = {
        "version": "1.0",
        "added_tokens": [generate_added_token(rng, content) for content in contents],
        "normalizer": wrap_in_sequence(
            "normalizers", [generate_normalizer(rng) for _ in range(rng.choice([0, 0, 1, 1, 2, 3]))]
        ),
        "pre_tokenizer": wrap_in_sequence("pretokenizers", pre_tokenizers),
        "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0}},
        "post_processor": generate_post_processor(rng),
        "decoder": wrap_in_sequence("decoders", [generate_decoder(rng) for _ in range(rng.randrange(5))]),
    }
    pipeline = tokenizers.Tokenizer.from_str(json.dumps(document))
    words = ["ab"]
    for sample in (generate_text(rng) for _ in range(30)):
        normalized = pipeline.normalizer.normalize_str(sample) if pipeline.normalizer else sample
        pieces = (
            [piece for piece, _ in pipeline.pre_tokenizer.pre_tokenize_str(normalized)]
            if pipeline.pre_tokenizer
            else [normalized]
        )
        # Tokens that span two pre-tokens expose a wrong pre-token boundary.
        words += filter(None, [*pieces, *map(str.__add__, pieces, pieces[1:], strict=False)])
    alphabet = (
        BYTE_CHARS
        if any(part["type"] == "ByteLevel" for part in pre_tokenizers) and generate_bool(rng)
        else sorted({*"".join(words)})
    )
    keep_probability = rng.choice([1, 1, 0.9])
    return document | {
        "model": generate_model(rng, words, [char for char in alphabet if generate_bool(rng, keep_probability)], kinds)
    }


def generate_model_proto(rng):
    """A SentencePiece model, with pieces of every type."""
    proto = ModelProto()
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    trainer.model_type = rng.choice([1, 1, 1, 2, 2, 3, 4])
    trainer.byte_fallback, trainer.treat_whitespace_as_suffix = generate_bool(rng, 0.4), generate_bool(rng, 0.15)
    normalizer.add_dummy_prefix, normalizer.remove_extra_whitespaces, normalizer.escape_whitespaces = (
        generate_bool(rng, 0.7),
        generate_bool(rng),
        generate_bool(rng, 0.9),
    )
    normalizer.precompiled_charsmap = load_charsmap() if generate_bool(rng) else b""
    if generate_bool(rng, 0.1):
        proto.denormalizer_spec.precompiled_charsmap = load_charsmap()
    samples = [
        "ab",
        *(
            generate_text(rng).replace(" ", "▁" if normalizer.escape_whitespaces else " ").replace("\0", "")
            for _ in range(30)
        ),
    ]
    samples = list(filter(None, samples))
    pieces = [
        *(char for char in sorted({*"".join(samples)}) if generate_bool(rng, 0.9)),
        *sample_substrings(rng, samples, 120),
    ]
    if generate_bool(rng, 0.7):
        pieces = [piece for piece in pieces if "▁" not in piece[1:]]
    types = {"<unk>": 2, "<s>": 3, "</s>": 3} | {f"<0x{byte:02X}>": 6 for byte in range(256) if trainer.byte_fallback}
    types |= {piece: rng.choice([1] * 30 + [3, 4, 5, 5]) for piece in pieces if piece not in types}
    scale = rng.choice([1, 1, 300, 20000])
    for piece, type_ in types.items():
        proto.pieces.add(piece=piece, type=type_, score=generate_score(rng) * scale)
    return proto.SerializeToString()
