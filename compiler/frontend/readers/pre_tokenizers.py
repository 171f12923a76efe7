"""Reads the pre-tokenizers of a tokenizer.json. Nearly all are lowered to a split by a regex."""

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.components import GPT2_PATTERN, Json
from tokc.compiler.frontend.readers.common import make_unknown_component_error, read_pattern, report_regex_errors
from tokc.compiler.ir.spec import FixedLength, MapChars, Prefix, Split, SplitScripts, Stage, ToBytes
from tokc.compiler.limits import MAX_STORED_COUNT
from tokc.compiler.regex.automaton import Behavior, build_automaton
from tokc.compiler.regex.parser import parse_regex
from tokc.compiler.regex.syntax import Alternation, Chars, Repeat
from tokc.compiler.unicode import sets
from tokc.compiler.unicode.charsets import CharSet


def read_pre_tokenizer(json_path: str, component: Json) -> list[Stage]:
    match component["type"]:
        case "Split":
            with report_regex_errors(json_path):
                return [Split(build_automaton(read_pattern(component), component["behavior"], component["invert"]))]
        case "ByteLevel":
            prefix = [Prefix(" ", unless_present=True)] if component["add_prefix_space"] else []
            split = [Split(build_automaton(parse_regex(GPT2_PATTERN), "Isolated"))] if component["use_regex"] else []
            return [*prefix, *split, ToBytes()]
        case "Metaspace":
            return _read_metaspace(component)
        case "WhitespaceSplit":
            return [_make_char_split(sets.probe_whitespace(), "Removed")]
        case "BertPreTokenizer":
            return [
                _make_char_split(sets.probe_whitespace(), "Removed"),
                _make_char_split(sets.probe_punctuation(), "Isolated"),
            ]
        case "Whitespace":
            other_chars = CharSet.from_mask(~sets.probe_word_chars().to_mask() & ~sets.probe_whitespace().to_mask())
            runs = Alternation((Repeat(Chars(sets.probe_word_chars()), 1, None), Repeat(Chars(other_chars), 1, None)))
            return [Split(build_automaton(runs, "Removed", invert=True))]
        case "Punctuation":
            return [_make_char_split(sets.probe_punctuation(), component["behavior"])]
        case "Digits":
            return [
                _make_char_split(sets.probe_digits(), "Isolated" if component["individual_digits"] else "Contiguous")
            ]
        case "CharDelimiterSplit":
            return [_make_char_split(CharSet.from_chars(component["delimiter"]), "Removed")]
        case "UnicodeScripts":
            return [SplitScripts()]
        case "FixedLength" if not component["length"]:
            raise UnsupportedTokenizerError(
                f"{json_path}.length", "a length of 0 makes the reference fail on every text"
            )
        case "FixedLength":
            return [FixedLength(min(component["length"], MAX_STORED_COUNT))]
    raise make_unknown_component_error(json_path, component)


def _make_char_split(chars: CharSet, behavior: Behavior) -> Split:
    return Split(build_automaton(Chars(chars), behavior))


def _read_metaspace(component: Json) -> list[Stage]:
    replacement, scheme = component["replacement"], component["prepend_scheme"]
    prefix = (
        [Prefix(replacement, unless_present=True, only_at_text_start=scheme == "first")] if scheme != "never" else []
    )
    split = [_make_char_split(CharSet.from_chars(replacement), "MergedWithNext")] if component["split"] else []
    return [MapChars(((" ", replacement),)), *prefix, *split]
