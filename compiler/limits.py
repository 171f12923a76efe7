"""Maximum sizes of vocabularies, templates and regexes. Each is far above what any published model needs."""

from collections import Counter
from collections.abc import Collection

from tokc.compiler.errors import UnsupportedTokenizerError

MAX_ID = 2_000_000
MAX_MERGES = 3_000_000
MAX_TOKEN_CHARS = 8_000
MAX_VOCABULARY_CHARS = 20_000_000
MAX_CHARSMAP_RULES = 2_000_000
MAX_CHARSMAP_KEY_BYTES = 64
MAX_TEMPLATE_ITEMS = 1_000
MAX_PATTERN_CHARS = 65_536
MAX_REGEX_CLASSES = 200
MAX_REGEX_INSTRUCTIONS = 10_000
MAX_AUTOMATON_STATES = 8_192
MAX_AUTOMATON_TRANSITIONS = 4_000_000
MAX_PROFILE_BYTES = 256 << 20
# A fragment that occurs in fewer documents of a profile, such as a name or a key, is not baked into the module.
MIN_PROFILE_DOCUMENTS = 3
# A larger length or count in a component is clamped to this, which fits a 32-bit field and exceeds any text run.
MAX_STORED_COUNT = 1 << 31


def check_token_lengths(tokens: Collection[str], json_path: str) -> None:
    if len(longest := max(tokens, key=len, default="")) > MAX_TOKEN_CHARS:
        raise UnsupportedTokenizerError(
            json_path, f"the token {longest[:20]!r}... exceeds the limit of {MAX_TOKEN_CHARS:,} characters"
        )
    if sum(map(len, tokens)) > MAX_VOCABULARY_CHARS:
        raise UnsupportedTokenizerError(
            json_path, f"its tokens exceed the limit of {MAX_VOCABULARY_CHARS:,} characters in total"
        )


def check_token_ids(ids: Collection[int], json_path: str) -> None:
    """Must precede serialization by the reference, which takes time in proportion to the largest id, and drops all but
    one of the tokens that share an id."""
    if (max_id := max(ids, default=0)) > MAX_ID:
        raise UnsupportedTokenizerError(json_path, f"it has the id {max_id:,}, and the limit is {MAX_ID:,}")
    if len(set(ids)) < len(ids):
        ((id_, _),) = Counter(ids).most_common(1)
        raise UnsupportedTokenizerError(
            json_path, f"two tokens have the id {id_}, so the reference decodes it differently from run to run"
        )


def check_vocabulary(vocab: dict[str, int], json_path: str) -> None:
    check_token_ids(vocab.values(), json_path)
    check_token_lengths(vocab, json_path)
