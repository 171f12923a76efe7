"""Optimization remarks: for `tokc explain`, whether each optimization applies to a model, and why."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass

from tokc.compiler.analysis.bpe import BpeAnalysis
from tokc.compiler.analysis.split_points.splitter import MaskSplitter
from tokc.compiler.analysis.split_points.vocabulary import SpannedPairs
from tokc.compiler.ir.spec import Bpe, Split, Stage


@dataclass(frozen=True)
class OptimizationRemark:
    topic: str
    applies: bool
    detail: str


SCORE_MARGIN_REMARK = OptimizationRemark(
    "fragment cache",
    True,
    "stores a fragment only if the margin of its best path exceeds the rounding error of the cumulative score",
)


def describe_splitter(splitter: MaskSplitter, stages: Sequence[Stage]) -> OptimizationRemark:
    sizes = ", ".join(
        f"{len(stage.automaton.reverse_transitions)} states" for stage in stages if isinstance(stage, Split)
    )
    analyzed_count = splitter.contexts.analyzed_stage_count
    if rule_count := len(splitter.boundary_rules) + len(splitter.intra_rules) + len(splitter.filtered_rules):
        detail = f"{rule_count} rules over {splitter.mask_classes.max()} character classes, derived from the grammar"
    elif analyzed_count < len(stages):
        detail = "a step of the pre-tokenizer counts or rewrites text, or is too large to analyze"
    else:
        detail = "no pre-token boundary is determined by the two characters on each side of it"
    if sizes:
        detail += f"; {'uncached fragments go' if rule_count else 'all text goes'} through DFAs of {sizes}"
    return OptimizationRemark("mask splitter", bool(rule_count), detail)


def describe_intra_splits(splitter: MaskSplitter, pairs: SpannedPairs | str) -> OptimizationRemark:
    """A string for `pairs` is the reason that the model allows no such split."""
    if isinstance(pairs, str):
        detail = pairs
    elif splitter.splits_pre_tokens:
        detail = f"tokens span only {len(pairs.lefts):,} pairs of characters"
    else:
        detail = "the pre-tokenizer would treat the parts of a pre-token differently from the whole"
    return OptimizationRemark("splits inside pre-tokens", splitter.splits_pre_tokens, detail)


def describe_merges(model: Bpe, analysis: BpeAnalysis) -> OptimizationRemark:
    live_merges = f"{len(analysis.merges):,} of {len(model.merges):,} merges can apply"
    return OptimizationRemark(
        "precomputed merges", True, f"{len(analysis.single_tokens):,} texts are one token; {live_merges}"
    )


def describe_partition_points(has_partition_points: bool, *, score_spans_text: bool) -> OptimizationRemark:
    if has_partition_points and score_spans_text:
        detail = "encoding stops at max_length, but Unigram's cumulative score keeps each text on one thread"
    elif has_partition_points:
        detail = "long texts are divided among threads, and encoding stops at max_length"
    else:
        detail = "the pipeline allows none, so each text is encoded whole, on one thread"
    return OptimizationRemark("partition points", has_partition_points, detail)


def describe_baked_fragments(fragments: Sized, *, has_profile: bool) -> OptimizationRemark:
    origin = "the vocabulary and the --profile text" if has_profile else "the vocabulary"
    detail = (
        f"built from {len(fragments):,} fragments of {origin}" if fragments else "no fragment is provably one token"
    )
    return OptimizationRemark("vocabulary table", bool(fragments), detail)
