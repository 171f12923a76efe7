/* Prints the results of one SIMD layer on seeded inputs. Layers with 16 lanes must all print the same. */
#include <stdio.h>

#include "kernel/simd/vector.h"

static uint64_t generate_random(void) {
    static uint64_t state = 6;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

static void print_hex(const char *name, const void *data, size_t size) {
    printf("%s ", name);
    for (size_t k = 0; k < size; k++) printf("%02x", ((const uint8_t *)data)[k]);
    puts("");
}

#define PRINT_VALUE(value) \
    ({ \
        __auto_type result = (value); \
        print_hex(#value, &result, sizeof result); \
    })

static void print_byte_operations(void) {
    uint8_t table[128];
    Bytes v = {0};
    for (int k = 0; k < 128; k++) v[k % LANES] = table[k] = (uint8_t)generate_random();
    PRINT_VALUE(get_top_bits(v));
    PRINT_VALUE(look_up_bytes(table, 16, v & 15));
    PRINT_VALUE(look_up_bytes(table, 32, v & 31));
    PRINT_VALUE(look_up_bytes(table, 128, v & 127));
}

static void print_unit_operations(void) {
    uint32_t values[64];
    uint16_t units[LANES];
    for (int k = 0; k < 64; k++) values[k] = (uint32_t)generate_random() % 0x110000 >> generate_random() % 16;
    PRINT_VALUE(saturate_chars(values));
    PRINT_VALUE(get_char_low_bytes(values));
    for (int k = 0; k < LANES; k++) values[k] &= 0x1FFFF;
    narrow_chars(units, values);
    print_hex("narrow_chars", units, sizeof units);
    for (int k = 0; k < LANES; k++) units[k] >>= generate_random() % 16;
    PRINT_VALUE(saturate_units(units));
    PRINT_VALUE(get_unit_low_bytes(units));
    for (int k = 0; k < 64; k++) values[k] = (uint32_t)generate_random();
    uint32_t bits[64];
    for (int k = 0; k < 64; k++) bits[k] = (uint32_t)generate_random() & (uint32_t)generate_random();
    for (size_t count = 16; count <= 64; count += 16) PRINT_VALUE(find_minimum(values, bits, count));
}

static void print_u32_operations(void) {
    uint8_t bytes[256 + 16];
    uint32_t offsets[U32_LANES];
    U32s words[4];
    for (size_t index = 0; index < sizeof bytes; index++) bytes[index] = (uint8_t)generate_random();
    for (size_t lane = 0; lane < U32_LANES; lane++) offsets[lane] = (uint8_t)generate_random();
    load_transposed(bytes, offsets, words);
    print_hex("load_transposed", words, sizeof words);
    PRINT_VALUE(get_sign_bits(words[0]));
    PRINT_VALUE(shift_ones_left(words[1] & 127));
}

static void print_positions(uint64_t mask) {
    uint64_t bit_indices[256] = {0};
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 7; bit >= 0; bit--)
            if (byte >> bit & 1) bit_indices[byte] = bit_indices[byte] << 8 | (uint64_t)bit;
    uint32_t out[65] = {0};
    write_positions(out, mask, 100000, bit_indices);
    print_hex("write_positions", out, 4 * (size_t)__builtin_popcountll(mask));
    PRINT_VALUE(out[64]);
}

static void print_key_operations(int length, int changed_index) {
    uint16_t units[16], mask[16], stored[16];
    for (int k = 0; k < 16; k++) units[k] = (uint16_t)generate_random(), mask[k] = k < length ? 0xFFFF : 0;
    Key key = load_complemented_key(units, mask);
    PRINT_VALUE(key);
    memcpy(stored, &key, sizeof stored);
    PRINT_VALUE(is_same_key(key, stored));
    stored[changed_index] ^= (uint16_t)(1 << generate_random() % 16);
    PRINT_VALUE(is_same_key(key, stored));
}

/* Hashes differ between layers, but each must distribute short, similar keys: a uniform hash fills 63% of the slots. */
static bool is_hash_uniform(int offset, int shift) {
    enum { SLOTS = 26 * 26 * 26 };
    bool occupied[SLOTS] = {0};
    uint16_t units[16] = {0}, mask[16] = {0};
    memset(mask, 0xFF, 2 * (size_t)(offset + 3));
    uint64_t seed = generate_random();
    int filled = 0;
    for (int k = 0; k < SLOTS; k++) {
        for (int index = 0, rest = k; index < 3; index++, rest /= 26)
            units[offset + index] = (uint16_t)('a' + rest % 26);
        bool *slot = &occupied[(hash_key(load_complemented_key(units, mask), seed) >> shift) % SLOTS];
        filled += !*slot;
        *slot = true;
    }
    return filled > SLOTS * 6 / 10;
}

int main(void) {
    print_positions(0);
    print_positions(~0ull);
    for (int round = 0; round < 17 * 16; round++) {
        print_byte_operations();
        print_unit_operations();
        print_u32_operations();
        uint64_t mask = generate_random();
        print_positions(round % 2 ? mask : mask & generate_random());
        print_key_operations(round / 16, round % 16);
    }
    for (int offset = 0; offset <= 13; offset++)
        if (!is_hash_uniform(offset, 0) || !is_hash_uniform(offset, 12)) return 1;
    return 0;
}
