/* Looks text up in a SentencePiece character map. The compiler has checked every replacement that can be reached. */
#pragma once
#include "engine/utf8.h"

typedef struct {
    const uint8_t *replacement; /* ends at a NUL; null if no rule applies */
    size_t length;              /* of the characters that the rule covers */
} CharsmapMatch;

INLINE uint32_t get_darts_offset(uint32_t unit) { return unit >> 10 << ((unit & 1u << 9) >> 6); }

/* Returns the longest of the `max_count` shortest rules that match at `chars`. */
static CharsmapMatch find_rule(const Stage *stage, const uint32_t *chars, size_t length, unsigned max_count) {
    CharsmapMatch rule = {0};
    if (!stage->darts_unit_count) return rule;
    uint32_t node = get_darts_offset(stage->darts_units[0]), unit = 0;
    for (size_t index = 0; index < length && chars[index] && max_count; index++) {
        uint8_t bytes[4];
        for (unsigned part = 0, width = write_utf8(bytes, chars[index]); part < width; part++) {
            node ^= bytes[part];
            if (node >= stage->darts_unit_count) return rule;
            unit = stage->darts_units[node];
            if ((unit & 0x800000FF) != bytes[part]) return rule;
            node ^= get_darts_offset(unit);
        }
        if (unit & 0x100)
            rule = (CharsmapMatch){stage->replacements + (stage->darts_units[node] & 0x7FFFFFFF), index + 1},
            max_count--;
    }
    return rule;
}

/* Returns the next character of a replacement, or 0 at its end. */
INLINE uint32_t read_replacement_char(const uint8_t **replacement) {
    uint32_t c;
    *replacement += read_utf8(*replacement, 4, &c);
    return c;
}
