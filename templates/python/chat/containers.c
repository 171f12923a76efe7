/* Lists, tuples, ranges and dicts. */
#include "python/chat/renderer.h"

/* MAX_RANGE_LENGTH is that of Jinja's sandbox. */
enum { MAX_LINEAR_SEARCH = 16, MAX_RANGE_LENGTH = 100000 };

static Value allocate_array(Renderer *renderer, ValueType type, size_t count, size_t spare_count) {
    check_length(renderer, count);
    Value *items = ALLOCATE(renderer, Value, count + spare_count + 1);
    items[count] = (Value){.type = VALUE_ABSENT, .count = (uint32_t)spare_count};
    return (Value){.type = type, .count = (uint32_t)count, .items = items};
}

Value make_array(Renderer *renderer, ValueType type, size_t count) { return allocate_array(renderer, type, count, 0); }

Value copy_array(Renderer *renderer, ValueType type, const Value *items, size_t count) {
    Value array = make_array(renderer, type, count);
    if (count) memcpy(array.items, items, count * sizeof *items);
    return array;
}

/* Appends in place where it can, as concatenate_strings does. */
Value concatenate_arrays(Renderer *renderer, Value left, Value right) {
    size_t count = (size_t)left.count + right.count;
    Value terminator = left.type == VALUE_LIST ? left.items[left.count] : NONE_VALUE;
    Value result = {.type = left.type, .count = (uint32_t)count, .items = left.items};
    if (terminator.type == VALUE_ABSENT && terminator.count >= right.count) {
        result.items[count] = (Value){.type = VALUE_ABSENT, .count = terminator.count - right.count};
    } else {
        result = allocate_array(renderer, left.type, count, left.count);
        memcpy(result.items, left.items, left.count * sizeof(Value));
    }
    memcpy(result.items + left.count, right.items, right.count * sizeof(Value));
    return result;
}

Value make_range(Renderer *renderer, Range range) {
    if (!range.step) raise_error(renderer, PyExc_ValueError, "the step of a range must not be zero");
    __int128 count = ((__int128)range.stop - range.start + range.step + (range.step > 0 ? -1 : 1)) / range.step;
    if (count > MAX_RANGE_LENGTH)
        raise_error(renderer, PyExc_ValueError, "a range exceeds the limit of %d items", MAX_RANGE_LENGTH);
    Value value = {
        .type = VALUE_RANGE, .count = count > 0 ? (uint32_t)count : 0, .range = ALLOCATE(renderer, Range, 1)};
    *value.range = range;
    return value;
}

Dict *make_dict(Renderer *renderer, size_t capacity) {
    check_length(renderer, capacity);
    Dict *dict = allocate_bytes(renderer, sizeof(Dict) + capacity * sizeof(DictEntry));
    *dict = (Dict){.entries = (DictEntry *)(dict + 1), .capacity = (uint32_t)capacity};
    return dict;
}

bool is_hashable(Renderer *renderer, Value value) {
    if (value.type != VALUE_TUPLE)
        return value.type != VALUE_LIST && value.type != VALUE_DICT && value.type != VALUE_DICT_KEYS &&
               value.type != VALUE_DICT_ITEMS;
    enter_nesting(renderer);
    charge_steps(renderer, value.count);
    size_t index = 0;
    while (index < value.count && is_hashable(renderer, value.items[index])) index++;
    leave_nesting(renderer);
    return index == value.count;
}

/* Equal values have equal hashes, whatever a string's width or a number's type. Collisions are charged as steps. */
static uint32_t hash_key(Renderer *renderer, Value key) {
    uint64_t hash = 0;
    if (key.type == VALUE_STRING) {
        TextRun text = flatten_string(renderer, key);
        charge_steps(renderer, text.length / 2);
        for (size_t index = 0; index < text.length; index++) hash = (hash ^ get_char(text, index)) * 0x100000001B3;
    } else if (is_small_integer(key) || key.type == VALUE_FLOAT) {
        double float_value = key.type == VALUE_FLOAT ? key.float_value : (double)key.integer;
        if (float_value > -0x1p62 && float_value < 0x1p62) hash = (uint64_t)(int64_t)float_value;
    }
    return (uint32_t)(hash * 0x9E3779B97F4A7C15 >> 32);
}

/* Indexes the entries that were added since the last search. The table is at most half full. */
static void update_index(Renderer *renderer, Dict *dict) {
    if (2 * (size_t)dict->count > dict->slot_mask) {
        size_t slot_count = (size_t)4 << (32 - __builtin_clz(dict->count));
        dict->slots = memset(ALLOCATE(renderer, uint32_t, slot_count), 0, slot_count * sizeof(uint32_t));
        dict->slot_mask = (uint32_t)(slot_count - 1), dict->indexed_count = 0;
    }
    while (dict->indexed_count < dict->count) {
        uint32_t slot = hash_key(renderer, dict->entries[dict->indexed_count].key);
        while (dict->slots[slot &= dict->slot_mask]) slot++, charge_steps(renderer, 1);
        dict->slots[slot] = ++dict->indexed_count;
    }
}

static NO_INLINE Value *find_entry_slow_path(Renderer *renderer, Dict *dict, Value key) {
    if (!is_hashable(renderer, key)) raise_wrong_type(renderer, "a dict key must be hashable", key);
    if (dict->count <= MAX_LINEAR_SEARCH) {
        for (DictEntry *entry = dict->entries; entry < dict->entries + dict->count; entry++)
            if (are_equal(renderer, entry->key, key)) return &entry->value;
        return NULL;
    }
    update_index(renderer, dict);
    for (uint32_t slot = hash_key(renderer, key); dict->slots[slot &= dict->slot_mask]; slot++) {
        DictEntry *entry = dict->entries + dict->slots[slot] - 1;
        charge_steps(renderer, 1);
        if (are_equal(renderer, entry->key, key)) return &entry->value;
    }
    return NULL;
}

Value *find_entry(Renderer *renderer, Dict *dict, Value key) {
    if (UNLIKELY(key.type != VALUE_STRING || dict->count > MAX_LINEAR_SEARCH || !is_short_name(key.string->flat)))
        return find_entry_slow_path(renderer, dict, key);
    TextRun name = key.string->flat;
    for (DictEntry *entry = dict->entries, *end = entry + dict->count; entry < end; entry++) {
        if (entry->key.type != VALUE_STRING || get_string_length(entry->key) != name.length) continue;
        if (UNLIKELY(!is_short_name(entry->key.string->flat))) return find_entry_slow_path(renderer, dict, key);
        if (are_short_names_equal(entry->key.string->flat, name)) return &entry->value;
    }
    return NULL;
}

void set_entry(Renderer *renderer, Dict *dict, Value key, Value value) {
    Value *existing = find_entry(renderer, dict, key);
    if (existing) {
        *existing = value;
        return;
    }
    if (dict->count == dict->capacity) {
        size_t capacity = dict->capacity;
        dict->entries = grow_vector(renderer, dict->entries, &capacity, sizeof(DictEntry));
        dict->capacity = (uint32_t)capacity;
    }
    dict->entries[dict->count++] = (DictEntry){key, value};
}
