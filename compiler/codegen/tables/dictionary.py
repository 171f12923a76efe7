"""`Dictionary`: a perfect hash table of whole words. kernel/models/dictionary.h mirrors the hash."""

import numpy as np

from tokc.compiler.c_layout import C, Struct
from tokc.compiler.codegen.tables.perfect_hash import HashArray, find_perfect_hash
from tokc.compiler.unicode.charsets import measure_lengths
from tokc.templates.compiled_package.added_token_matcher import hash_char_pair

_FILTER_BITS_PER_KEY = 32


def build_filtered_dictionary(entries: dict[bytes, int]) -> Struct:
    """For a dictionary that most lookups miss: a one-hash Bloom filter rejects those early."""
    texts = {key: text for key in entries if (text := key.decode(errors="ignore")) and text.encode() == key}
    if not texts:
        return {}
    hash_bits = (_FILTER_BITS_PER_KEY * len(texts)).bit_length()
    bloom_filter = np.zeros(1 << hash_bits, np.bool_)
    bloom_filter[[hash_char_pair(ord(text[0]) + len(text), ord(text[-1]), hash_bits) for text in texts.values()]] = True
    dictionary = build_dictionary({key: entries[key] for key in texts})
    return {**dictionary, "filter": np.packbits(bloom_filter, bitorder="little"), "filter_bits": hash_bits}


def build_dictionary(entries: dict[bytes, int]) -> Struct:
    lengths = measure_lengths(entries)
    values = np.fromiter(entries.values(), np.int64, len(entries))
    # An entry is a value, a length and the key, padded to 8-byte chunks. Empty slots point to chunk 0, which is zero.
    chunk_counts = 1 + (lengths + 7) // 8
    starts = 1 + chunk_counts.cumsum() - chunk_counts
    chunks = np.zeros(1 + int(chunk_counts.sum()), "<u8")
    chunks[starts] = values | lengths << 32
    key_bytes = np.frombuffer(b"".join(entries), np.uint8)
    key_offsets = 8 * (starts + 1) - (lengths.cumsum() - lengths)
    chunks.view(np.uint8)[np.repeat(key_offsets, lengths) + np.arange(len(key_bytes))] = key_bytes

    def hash_keys(multiplier: int) -> HashArray:
        factor = np.uint64(multiplier)
        hashes = lengths.astype(np.uint64) * factor
        active = np.arange(len(entries))
        for chunk_index in range(1, max(2, int(chunk_counts.max(initial=0))), 2):
            active = active[(chunk_counts[active] > chunk_index) | (chunk_index == 1)]
            first, second = (
                chunks[np.where(chunk_counts[active] > index, starts[active] + index, 0)]
                for index in (chunk_index, chunk_index + 1)
            )
            mixed = (hashes[active] ^ first) * factor
            mixed = (mixed ^ mixed >> np.uint64(32) ^ second) * factor
            hashes[active] = mixed ^ mixed >> np.uint64(32)
        return hashes * factor

    table = find_perfect_hash(hash_keys, len(entries), "model.vocab")
    slots = np.zeros(1 << table.slot_bits, np.uint32)
    slots[table.slots] = 2 * starts
    return {
        "displacements": table.displacements.astype(np.uint16),
        **table.parameters,
        "requires_whole_pre_token": bool((values & C.ENTRY_REQUIRES_WHOLE_PRE_TOKEN).any()),
        "slots": slots,
        "entry_words": chunks.view(np.uint32),
        "max_key_length": int(lengths.max(initial=0)),
    }
