"""Reads the decoders of a tokenizer.json."""

from dataclasses import replace

from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.readers.common import make_unknown_component_error, read_replace
from tokc.compiler.ir.spec import DecodeKind, DecodeStep
from tokc.compiler.limits import MAX_STORED_COUNT

_CLEANUP_STEPS = [
    DecodeStep(DecodeKind.REPLACE_TEXT, pattern, content)
    for pattern, content in [
        *((f" {punctuation}", punctuation) for punctuation in ".?!,"),
        (" ' ", "'"),
        (" n't", "n't"),
        (" 'm", "'m"),
        (" do not", " don't"),
        *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
    ]
]


def read_decoder(json_path: str, component: Json) -> list[DecodeStep]:
    match component["type"]:
        case "ByteLevel":
            return [
                DecodeStep(DecodeKind.BYTE_LEVEL),
                DecodeStep(DecodeKind.FUSE),
                DecodeStep(DecodeKind.REPLACE_INVALID_UTF8),
            ]
        case "ByteFallback":
            return [DecodeStep(DecodeKind.BYTE_FALLBACK)]
        case "Fuse":
            return [DecodeStep(DecodeKind.FUSE)]
        case "Replace" if component["pattern"].get("String"):
            return [DecodeStep(DecodeKind.REPLACE_TEXT, component["pattern"]["String"], component["content"])]
        case "Replace":
            return [DecodeStep(DecodeKind.REWRITE, rewrite=(read_replace(json_path, component),))]
        case "Strip":
            start, stop = (min(component[end], MAX_STORED_COUNT) for end in ("start", "stop"))
            return [DecodeStep(DecodeKind.STRIP, component["content"], start=start, stop=stop)]
        case "Metaspace":
            return [
                DecodeStep(
                    DecodeKind.METASPACE, component["replacement"], " " * (component["prepend_scheme"] == "never")
                )
            ]
        case "WordPiece":
            return [DecodeStep(DecodeKind.WORDPIECE, component["prefix"]), *_CLEANUP_STEPS * component["cleanup"]]
        case "BPEDecoder":
            return [DecodeStep(DecodeKind.SUFFIX, component["suffix"])]
        case "CTC":
            cleanup = [*_CLEANUP_STEPS, DecodeStep(DecodeKind.REPLACE_TEXT, component["word_delimiter_token"], " ")]
            remove_padding = DecodeStep(DecodeKind.REPLACE_TEXT, component["pad_token"])
            return [
                DecodeStep(DecodeKind.COLLAPSE_REPEATS),
                remove_padding,
                *cleanup * component["cleanup"],
                DecodeStep(DecodeKind.DROP_EMPTY),
            ]
    raise make_unknown_component_error(json_path, component)


def remove_redundant_fuses(steps: list[DecodeStep]) -> list[DecodeStep]:
    """Removes each trailing FUSE and REPLACE_INVALID_UTF8 after which all steps can process the text incrementally.

    A FUSE buffers the whole text, which prevents streaming. The final output is always concatenated and made valid
    UTF-8, so removing these steps changes no result.
    """
    tail: list[DecodeStep] = []
    for index in reversed(range(len(steps))):
        step, tail_is_incremental = steps[index], all(other.kind == DecodeKind.STRIP_OUTPUT for other in tail)
        earlier_kinds = [other.kind for other in steps[:index] if other.kind != DecodeKind.STRIP]
        is_fused = earlier_kinds[-1:] in ([DecodeKind.FUSE], [DecodeKind.REPLACE_INVALID_UTF8])
        if (
            tail_is_incremental
            and step.kind == DecodeKind.STRIP
            and is_fused
            and not step.stop
            and step.pattern.isascii()
        ):
            tail.insert(0, replace(step, kind=DecodeKind.STRIP_OUTPUT))
        elif not (tail_is_incremental and step.kind in (DecodeKind.FUSE, DecodeKind.REPLACE_INVALID_UTF8)):
            return steps[: index + 1] + tail
    return tail
