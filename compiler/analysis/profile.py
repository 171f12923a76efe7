"""Profile-guided compilation: finds the fragments that are frequent in a sample of the user's text.

The sample only chooses which fragments to bake. Their ids come from the model, so it cannot change any result.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from tokc.compiler.analysis.split_points.splitter import MaskSplitter
from tokc.compiler.c_layout import C
from tokc.compiler.limits import MIN_PROFILE_DOCUMENTS
from tokc.compiler.unicode.charsets import to_code_points

MAX_PROFILE_FRAGMENTS = 40_000


def find_frequent_fragments(normalized_documents: Iterable[str], splitter: MaskSplitter) -> list[str]:
    """Returns the short fragments that several distinct documents contain, most frequent first."""
    document_counts: Counter[str] = Counter()
    for document in dict.fromkeys(normalized_documents):
        bounds = pairwise([0, *_find_split_points(document, splitter), len(document)])
        fragments = {document[start:end] for start, end in bounds if 0 < end - start <= C.VOCABULARY_KEY_BYTES}
        document_counts.update(fragments)
    frequent = sorted(
        (-count, fragment) for fragment, count in document_counts.items() if count >= MIN_PROFILE_DOCUMENTS
    )
    return [fragment for _, fragment in frequent[:MAX_PROFILE_FRAGMENTS]]


def _find_split_points(text: str, splitter: MaskSplitter) -> list[int]:
    """Applies the rules that need only character classes, which decide nearly all split points in Latin-1 text."""
    # These are context indices: 0 is the edge of the text, and class `k` is `k + 1`.
    classes = np.pad(splitter.contexts.partition.classify(to_code_points(text)) + 1, 2)
    rules = splitter.boundary_rules + splitter.intra_rules
    matching_rules = np.full(len(text), -1)
    for position in range(4):
        rule_bits = sum(
            (rule.class_sets[position].astype(np.int64) << index for index, rule in enumerate(rules)),
            np.zeros(len(splitter.mask_classes), np.int64),
        )
        matching_rules &= rule_bits[classes[position : position + len(text)]]
    return list(map(int, np.flatnonzero(matching_rules)))
