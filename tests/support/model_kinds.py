"""One small model of each kind, for the tests and the fuzzers."""

import io
from functools import cache

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from support.generators import GPT4_STYLE_REGEX
from tokc.compiler.verify import load_edge_case_texts
from tokc.source import Source

PROSE = "The quick brown fox isn't 12345 dogs.\n  Élan, naïve café; 中文没有空格。 Привет, мир! 😀 e\u0301 <s> [X] "


def get_training_texts():
    return [text[:200] for text in load_edge_case_texts()] + [PROSE] * 5


def train_bpe(tokenizer, **options):
    tokenizer.train_from_iterator(get_training_texts(), trainers.BpeTrainer(show_progress=False, **options))
    return tokenizer


def convert_to_source(tokenizer):
    tokenizer.add_special_tokens(["<s>", AddedToken("</s>", rstrip=True)])
    tokenizer.add_tokens([AddedToken("[X]", lstrip=True), AddedToken("dogs", single_word=True)])
    special_tokens = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B:1", special_tokens)
    return Source("tokenizers", tokenizer.to_str().encode())


@cache
def create_byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(GPT4_STYLE_REGEX), "isolated"), byte_level]
    )
    return convert_to_source(train_bpe(tokenizer, vocab_size=1200, initial_alphabet=byte_level.alphabet()))


@cache
def create_byte_fallback():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = train_bpe(tokenizer, vocab_size=1200, limit_alphabet=300, special_tokens=tokens).model
    # A new Tokenizer, so that there is no pre-tokenizer and the byte tokens are not added tokens.
    result = Tokenizer(model)
    result.normalizer = tokenizer.normalizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    result.decoder = decoders.Sequence(steps)
    return convert_to_source(result)


@cache
def train_sentencepiece():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(get_training_texts()),
        model_writer=model,
        vocab_size=1200,
        hard_vocab_limit=False,
        character_coverage=0.98,
        byte_fallback=True,
        user_defined_symbols=["[X]"],
        num_threads=1,
        minloglevel=2,
    )
    return Source("sentencepiece", model.getvalue())


def load_model_proto():
    return ModelProto.FromString(train_sentencepiece().data)


def get_scored_pieces():
    return [(piece.piece, piece.score) for piece in load_model_proto().pieces if piece.type == piece.NORMAL]


def create_unigram():
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0.0), *get_scored_pieces()], unk_id=0))
    charsmap = normalizers.Precompiled(load_model_proto().normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = normalizers.Sequence([charsmap, normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return convert_to_source(tokenizer)


def create_word_unigram():
    """Spaces are dropped, and each pre-token is then prefixed with the space replacement."""
    tokenizer = Tokenizer.from_str(create_unigram().data.decode())
    tokenizer.normalizer = tokenizer.normalizer[0]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    return convert_to_source(tokenizer)


def create_wordpiece():
    words = [piece.lstrip("▁").lower() for piece, _ in get_scored_pieces() if piece != "▁"]
    tokens = dict.fromkeys(["[UNK]", *words, *(f"##{word}" for word in words)])
    tokenizer = Tokenizer(models.WordPiece({token: id_ for id_, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return convert_to_source(tokenizer)


MODEL_KINDS = {
    "byte_level": create_byte_level,
    "byte_fallback": create_byte_fallback,
    "unigram": create_unigram,
    "unigram_words": create_word_unigram,
    "wordpiece": create_wordpiece,
    "sentencepiece": train_sentencepiece,
}


@cache
def load_tokenizer(build_tokenizer, kind):
    return build_tokenizer(MODEL_KINDS[kind]())
