"""Decides which optimizations apply to a Spec. Code generation reads the resulting Plan, and chooses only the form of
each table, as `build_direct_tables` does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tokc.compiler.analysis import remarks
from tokc.compiler.analysis.baked_fragments import find_baked_fragments
from tokc.compiler.analysis.bpe import BpeAnalysis, analyze_bpe, find_char_symbols
from tokc.compiler.analysis.merge_isolation import MergeIsolation, analyze_merge_isolation
from tokc.compiler.analysis.profile import find_frequent_fragments
from tokc.compiler.analysis.remarks import OptimizationRemark
from tokc.compiler.analysis.split_points.bounded_repeats import BoundedRepeat, find_bounded_repeat
from tokc.compiler.analysis.split_points.pipeline import find_space_replacement, get_space_replacement
from tokc.compiler.analysis.split_points.pre_token_dfa import PreTokenDfa, build_pre_token_dfa
from tokc.compiler.analysis.split_points.splitter import MaskSplitter, plan_mask_splitter
from tokc.compiler.analysis.split_points.vocabulary import SpannedPairs, find_pairs_in_bytes, find_pairs_in_text
from tokc.compiler.ir.spec import (
    Bpe,
    GraphemeRules,
    MapChars,
    Prefix,
    Replace,
    Rewrite,
    Spec,
    Split,
    Stage,
    ToBytes,
    UnicodeForm,
    Unigram,
    Vocabulary,
)
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS, UTF8_BYTES
from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, CharSet

_POSITION_INDEPENDENT_STAGES = (MapChars, UnicodeForm, GraphemeRules, Replace)


@dataclass(frozen=True, kw_only=True)
class Plan:
    normalizer: list[Rewrite]
    space_replacement: str
    prefix: Prefix | None
    """A leading Metaspace or ByteLevel is hoisted out of `pre_tokenizer`: its `space_replacement` (a space if there is
    none) and its `prefix` are applied to each text run as it enters the unit buffer."""
    normalizer_replaces_spaces: bool
    """The normalizer's last stage also replaces spaces with `space_replacement`, so the kernel can skip it."""
    pre_tokenizer: list[Stage]
    needs_text_start: bool
    """A stage of `pre_tokenizer` is a Metaspace with `prepend_scheme="first"`."""
    byte_level: bool
    """BPE reads UTF-8 directly, instead of the output of a final ToBytes."""
    bpe: BpeAnalysis | None
    merge_isolation: MergeIsolation | None
    offsets_depend_on_pre_token: bool
    """Offsets depend on the whole pre-token, so a split point inside one preserves only the ids."""
    splitter: MaskSplitter

    # The defaults below are the unoptimized plan.
    prefixes_only_pre_token_starts: bool = False
    """The kernel puts a space before each text run, and adds no Metaspace prefix to a fragment that continues a
    pre-token. See `SplitContexts.prefixes_only_pre_token_starts`."""
    bounded_repeat: BoundedRepeat | None = None
    pre_token_dfa: PreTokenDfa | None = None
    score_spans_text: bool = False
    score_spans_pre_token: bool = False
    """Unigram's rounding depends on the cumulative score, which runs across the split points of a whole text, or across
    those of one pre-token."""
    has_partition_points: bool = False
    """Split points can be recognized in the raw text, so threads can divide it and truncation can stop early."""
    normalizes_by_quick_map: bool = False
    """The normalizer treats the ends of a text like the rest, so its quick maps fully describe it."""
    baked_fragments: dict[bytes, tuple[int, ...]] = field(default_factory=dict)
    """The candidates for the baked vocabulary table: see `find_baked_fragments`."""
    remarks: Sequence[OptimizationRemark] = ()


def make_plan(spec: Spec, *, optimize: bool = True, profile: Iterable[str] = ()) -> Plan:
    """With `optimize=False`, the plan has no split points, direct path or vocabulary table. Tests and fuzzers compare
    it with the optimized one. Both hoist a leading Metaspace, fuse character maps and analyze BPE's merges, so only
    comparisons with the reference library test those.

    `profile` is a sample of normalized documents.
    """
    stages = list(spec.pre_tokenizer)
    if stages and get_space_replacement(stages[0]):
        hoisted = [stages.pop(0)]
    else:
        # The normalizer's own last stage can be treated alike, since replacing spaces is idempotent.
        hoisted = [stage for stage in spec.normalizer[-1:] if get_space_replacement(stage)]
    space_replacement = find_space_replacement(hoisted)
    first = stages[0] if stages else None
    prefix = first if isinstance(first, Prefix) and first.content == space_replacement else None
    stages = stages[bool(prefix) :]
    ends_in_bytes = stages[-1:] == [ToBytes()]
    byte_level = ends_in_bytes and isinstance(spec.model, Bpe)
    analyzed_stages = hoisted + stages[: len(stages) - ends_in_bytes]
    stages = stages[: len(stages) - byte_level]

    bpe = isolation = None
    if isinstance(spec.model, Bpe):
        bpe = analyze_bpe(spec.model, spec.vocabulary)
        if byte_level and not (spec.model.prefix or spec.model.suffix):
            isolation = analyze_merge_isolation(spec.model, bpe.merges, find_space_replacement(analyzed_stages))
    normalizer = _fuse_char_maps(spec.normalizer)
    plan = Plan(
        normalizer=normalizer,
        space_replacement=space_replacement,
        prefix=prefix,
        normalizer_replaces_spaces=bool(normalizer) and get_space_replacement(normalizer[-1]) == space_replacement,
        pre_tokenizer=stages,
        needs_text_start=any(isinstance(stage, Prefix) and stage.only_at_text_start for stage in stages),
        byte_level=byte_level,
        bpe=bpe,
        merge_isolation=isolation,
        offsets_depend_on_pre_token=bpe is not None
        and not spec.is_sentencepiece
        and _do_offsets_depend_on_pre_token(spec.vocabulary, byte_level),
        splitter=plan_mask_splitter([], None),
    )
    if not optimize:
        return plan
    plan = _optimize_plan(spec, plan, analyzed_stages, has_hoisted_stages=bool(hoisted or prefix))
    profile_fragments = find_frequent_fragments(profile, plan.splitter)
    fragments = find_baked_fragments(spec, plan, profile_fragments)
    remark = remarks.describe_baked_fragments(fragments, has_profile=bool(profile_fragments))
    return replace(plan, baked_fragments=fragments, remarks=[*plan.remarks, remark])


def _optimize_plan(spec: Spec, plan: Plan, analyzed_stages: list[Stage], *, has_hoisted_stages: bool) -> Plan:
    """`analyzed_stages` are what happens to the unit buffer's text, up to a final ToBytes."""
    stages, is_unigram = plan.pre_tokenizer, isinstance(spec.model, Unigram)
    pairs = _find_spanned_pairs(spec, plan)
    splitter = plan_mask_splitter(
        analyzed_stages,
        pairs if isinstance(pairs, SpannedPairs) else None,
        # A prefix that a later stage adds is a neighbor that the unit buffer does not show.
        use_pair_filter=not (plan.byte_level and any(isinstance(stage, Prefix) for stage in stages)),
        allows_omitting_continuation_prefix=is_unigram and not has_hoisted_stages and not plan.needs_text_start,
    )
    prefixes_only_pre_token_starts = splitter.contexts.prefixes_only_pre_token_starts
    bounded_repeat = None
    if stages and isinstance(stages[0], Split) and plan.space_replacement == " " and not prefixes_only_pre_token_starts:
        bounded_repeat = find_bounded_repeat(stages[0].automaton, splitter.code_point_classes)
    has_context_free_replacements = all(
        stage.matchable_classes is not None for stage in spec.normalizer if isinstance(stage, Replace)
    )
    has_split_points = bool(splitter.boundary_rules or splitter.intra_rules)
    has_partition_points = has_context_free_replacements and ToBytes() not in spec.normalizer and has_split_points
    accumulates_score = is_unigram and splitter.splits_pre_tokens
    score_spans_text = accumulates_score and not stages
    is_position_independent = all(isinstance(stage, _POSITION_INDEPENDENT_STAGES) for stage in spec.normalizer)
    return replace(
        plan,
        splitter=splitter,
        prefixes_only_pre_token_starts=prefixes_only_pre_token_starts,
        bounded_repeat=bounded_repeat,
        pre_token_dfa=build_pre_token_dfa(stages, splitter.contexts.partition),
        score_spans_text=score_spans_text,
        score_spans_pre_token=accumulates_score and bool(stages),
        has_partition_points=has_partition_points,
        normalizes_by_quick_map=has_context_free_replacements and is_position_independent,
        remarks=[
            remarks.describe_splitter(splitter, analyzed_stages),
            remarks.describe_intra_splits(splitter, pairs),
            *([remarks.SCORE_MARGIN_REMARK] if accumulates_score else []),
            *([remarks.describe_merges(spec.model, plan.bpe)] if isinstance(spec.model, Bpe) and plan.bpe else []),
            remarks.describe_partition_points(has_partition_points, score_spans_text=score_spans_text),
        ],
    )


def _fuse_char_maps(stages: list[Rewrite]) -> list[Rewrite]:
    fused: list[Rewrite] = []
    for stage in stages:
        if isinstance(stage, MapChars) and fused and isinstance(previous := fused[-1], MapChars):
            fused[-1] = MapChars(previous.steps + stage.steps)
        else:
            fused.append(stage)
    return fused


def _do_offsets_depend_on_pre_token(vocabulary: Vocabulary, byte_level: bool) -> bool:
    """In the reference's BPE, a dropped character, or an unknown token that is emitted after the byte tokens of a
    later character, shifts the offsets of the rest of its pre-token."""
    has_all_bytes = byte_level and all(BYTE_CHARS[byte] in vocabulary.ids for byte in UTF8_BYTES)
    if has_all_bytes or vocabulary.has_complete_fallback():
        return False
    return vocabulary.byte_fallback or vocabulary.unknown_id is None


def _find_spanned_pairs(spec: Spec, plan: Plan) -> SpannedPairs | str:
    """Returns the adjacent characters that tokens span, or the reason that the model allows no split in a pre-token."""
    model, vocabulary = spec.model, spec.vocabulary
    if isinstance(model, Bpe) and plan.bpe:
        if model.prefix or model.suffix:
            return "tokens have a prefix or suffix that depends on their position in the pre-token"
        tokens = list(model.symbols) if model.ignore_merges else plan.bpe.reachable_tokens
        if plan.byte_level:
            return find_pairs_in_bytes(tokens, model.symbols)
        if vocabulary.has_complete_fallback() and not plan.bpe.merges_fallback_tokens:
            return find_pairs_in_text(tokens, np.ones(CODE_POINT_COUNT, np.bool_))
        symbols = find_char_symbols(model, 0)
        is_token = (symbols >= 0) & (symbols < len(vocabulary.tokens)) & (symbols != vocabulary.unknown_id)
        return find_pairs_in_text(tokens, is_token)
    if not isinstance(model, Unigram):
        return "the model reads each pre-token as a whole"
    if ToBytes() in plan.pre_tokenizer:
        return "the model's tokens are written in the byte alphabet"
    # Adjacent unknown tokens are fused, so one side of a split point must be a character that no unknown token ends at.
    unknown = "" if vocabulary.unknown_id is None else vocabulary.tokens[vocabulary.unknown_id] or ""
    unknown_ends = {unknown[:1], unknown[-1:]} if model.pieces.get(unknown) == vocabulary.unknown_id else set()
    known = CharSet.from_chars("".join({piece for piece in model.pieces if len(piece) == 1} - unknown_ends))
    return replace(find_pairs_in_text(list(model.pieces), known.to_mask()), needs_one_splittable=True)
