"""`Trie`: a double-array trie over characters. The child of a node is in slot `base of the node + code of the char`."""

from collections.abc import Sequence

import numpy as np

from tokc.compiler.c_layout import C, Struct
from tokc.compiler.codegen.tables.charmap import build_char_map
from tokc.compiler.codegen.tables.placement import place_buckets
from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, IntArray, measure_lengths, to_code_points

_NODE_DTYPE = np.dtype([("links", "<i8"), ("score", "<f8")])
_ROOT_COUNT, _NO_PARENT = 2, -1


def build_trie(
    roots: Sequence[dict[str, int]],
    scores: Sequence[float] | None = None,
    root_value: tuple[int, float] = (C.NO_ID, 0),
) -> Struct:
    """Each of `roots` maps keys to ids, and `scores` is indexed by id. Slot 0 holds `root_value`, an id and a score."""
    keys = [key for root in roots for key in root]
    ids = np.array([id_ for root in roots for id_ in root.values()], np.int64)
    lengths = measure_lengths(keys)
    chars = to_code_points("".join(keys))
    codes = _assign_codes(chars)
    key_roots = np.repeat(np.arange(len(roots)), [*map(len, roots)])
    parents, labels, key_nodes = _build_edges(codes[chars], lengths, key_roots)

    node_count = _ROOT_COUNT + len(parents)
    capacity, bases = node_count + node_count // 8, None
    while bases is None:
        occupied = np.arange(capacity + int(codes.max()) + 1) < _ROOT_COUNT
        bases = place_buckets(parents, labels, node_count, occupied, capacity, np.add)
        capacity += capacity // 4 + 1
    slots = np.concatenate([np.arange(_ROOT_COUNT), bases[parents] + labels])

    nodes = np.full(len(occupied), np.array((0, -np.inf), _NODE_DTYPE))
    parent_slots, links = np.full(len(nodes), _NO_PARENT), np.zeros(len(nodes), np.int64)
    parent_slots[slots[_ROOT_COUNT:]], links[slots] = slots[parents], bases << C.TRIE_FILTER_BITS
    np.bitwise_or.at(links, slots[parents], 1 << labels % C.TRIE_FILTER_BITS)
    nodes["links"] = parent_slots << C.TRIE_LINK_BITS + C.TRIE_FILTER_BITS | links
    slot_ids = np.full(len(nodes), C.NO_ID, np.uint32)
    key_slots, ids = slots[key_nodes[lengths > 0]], ids[lengths > 0]
    slot_ids[key_slots] = ids
    nodes["score"][key_slots] = 0 if scores is None else np.array(scores)[ids]
    slot_ids[0], nodes["score"][0] = root_value
    return {
        "codes": build_char_map(codes),
        "nodes": nodes,
        "ids": slot_ids,
        "node_count": len(slot_ids),
        "max_key_length": int(lengths.max(initial=1)),
    }


def _assign_codes(chars: IntArray) -> IntArray:
    """Returns a code for each code point: from 1 in order of frequency in `chars`, so that siblings are close."""
    counts = np.bincount(chars, minlength=CODE_POINT_COUNT)
    alphabet = np.flatnonzero(counts)
    codes = np.zeros(CODE_POINT_COUNT, np.int64)
    codes[alphabet[np.argsort(-counts[alphabet], kind="stable")]] = np.arange(1, len(alphabet) + 1)
    return codes


def _build_edges(codes: IntArray, lengths: IntArray, key_roots: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Returns the parent and the label of each node after the roots, in breadth-first order, and each key's node.

    `codes` are those of all keys, concatenated.
    """
    starts, key_nodes = lengths.cumsum() - lengths, key_roots.copy()
    levels, node_count, active = [np.zeros(0, np.int64)], _ROOT_COUNT, np.arange(len(lengths))
    for depth in range(int(lengths.max(initial=0))):
        active = active[lengths[active] > depth]
        edges = key_nodes[active] * CODE_POINT_COUNT + codes[starts[active] + depth]
        distinct_edges, children = np.unique(edges, return_inverse=True)
        key_nodes[active] = node_count + children
        levels.append(distinct_edges)
        node_count += len(distinct_edges)
    parents, labels = np.divmod(np.concatenate(levels), CODE_POINT_COUNT)
    return parents, labels, key_nodes
