"""Derives a model's mask splitter from its pre-tokenizer's automata and its vocabulary.

A *split point* is a position where encoding the text on each side separately gives the ids of the whole. The text
between two split points is a *fragment*. The kernel looks fragments up by their text, and pre-tokenizes
only those that it has not seen. So the splitter need not find every pre-token boundary, only enough split points to
make fragments short, and a missed one costs speed but never exactness. That lets it decide from a *context* of four
characters, written `z a | b c`, which SIMD code tests for 64 positions at once.

    safety.py           for one Split stage, the contexts that are safe in every text
    pipeline.py         the same for a sequence of stages
    vocabulary.py       the adjacent characters that no token spans, so that a pre-token can be split between them
    rules.py            covers the safe contexts with a few table lookups
    frequencies.py      estimates how common each character class is, to rank the rules
    splitter.py         combines the above for one model
    bounded_repeats.py  split points inside runs that are grouped by count, such as digits
    pre_token_dfa.py    a DFA that accepts the fragments that are exactly one pre-token
"""
