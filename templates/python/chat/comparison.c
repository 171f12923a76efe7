/* Python's truth value, equality, ordering and membership. */
#include "python/chat/renderer.h"

bool is_truthy(Renderer *renderer, Value value) {
    if (is_small_integer(value)) return value.integer;
    if (value.type <= VALUE_NONE) return false;
    return value.type == VALUE_FLOAT ? value.float_value != 0 : get_length(renderer, value) != 0;
}

static bool compare_numbers(Renderer *renderer, int comparison, Value left, Value right) {
    PyObject *left_number = export_scalar(renderer, left), *right_number = export_scalar(renderer, right);
    return own_reference(renderer, PyObject_RichCompare(left_number, right_number, comparison)) == Py_True;
}

static bool contains_item(Renderer *renderer, Value container, Value item) {
    if (container.type == VALUE_STRING) {
        if (item.type != VALUE_STRING)
            raise_wrong_type(renderer, "only a string can be searched for in a string", item);
        return find_text(renderer, flatten_string(renderer, container), flatten_string(renderer, item), 0) >= 0;
    }
    if (container.type == VALUE_DICT || container.type == VALUE_DICT_KEYS)
        return find_entry(renderer, container.dict, item);
    Iterator iterator = make_iterator(renderer, container);
    for (Value candidate; advance_iterator(renderer, &iterator, &candidate);)
        if (are_equal(renderer, candidate, item)) return true;
    return false;
}

static bool is_set_like(Value value) { return value.type == VALUE_DICT_KEYS || value.type == VALUE_DICT_ITEMS; }

static bool is_subset(Renderer *renderer, Value left, Value right) {
    for (size_t index = 0; index < left.dict->count; index++)
        if (!contains_item(renderer, right, get_nth_item(renderer, left, index))) return false;
    return true;
}

/* Returns the length of the longest common prefix of two sequences. */
static size_t count_equal_items(Renderer *renderer, Value left, Value right) {
    size_t index = 0, count = Py_MIN(left.count, right.count);
    while (index < count &&
           are_equal(renderer, get_nth_item(renderer, left, index), get_nth_item(renderer, right, index)))
        index++;
    return index;
}

static NO_INLINE bool are_containers_equal(Renderer *renderer, Value left, Value right) {
    int64_t length = get_length(renderer, left);
    if (length != get_length(renderer, right)) return false;
    if (left.type == right.type && left.items == right.items) return true;
    enter_nesting(renderer);
    charge_steps(renderer, 2 * (size_t)length);
    bool is_equal = true;
    if (is_set_like(left)) is_equal = is_subset(renderer, left, right);
    else if (left.type != VALUE_DICT) is_equal = count_equal_items(renderer, left, right) == left.count;
    else
        for (DictEntry *entry = left.dict->entries; is_equal && entry < left.dict->entries + length; entry++) {
            Value *other = find_entry(renderer, right.dict, entry->key);
            is_equal = other && are_equal(renderer, entry->value, *other);
        }
    leave_nesting(renderer);
    return is_equal;
}

bool are_equal(Renderer *renderer, Value left, Value right) {
    if (left.type == VALUE_STRING) {
        if (right.type != VALUE_STRING || get_string_length(left) != get_string_length(right)) return false;
        if (is_short_name(left.string->flat) && is_short_name(right.string->flat))
            return are_short_names_equal(left.string->flat, right.string->flat);
        charge_steps(renderer, get_string_length(left) / 16);
        return matches_at(flatten_string(renderer, left), 0, flatten_string(renderer, right));
    }
    if (is_small_integer(left) && is_small_integer(right)) return left.integer == right.integer;
    if (is_number(left) && is_number(right)) return compare_numbers(renderer, Py_EQ, left, right);
    if (is_set_like(left) && is_set_like(right)) return are_containers_equal(renderer, left, right);
    if (left.type != right.type) return false;
    if (left.type <= VALUE_NONE) return true;
    if (left.type <= VALUE_DICT) return are_containers_equal(renderer, left, right);
    if (left.type == VALUE_METHOD) return left.count == right.count && left.items->integer == right.items->integer;
    return left.count == right.count && left.items == right.items;
}

static bool matches_order(Operator comparison, int64_t left, int64_t right) {
    if (comparison == OPERATOR_LESS) return left < right;
    if (comparison == OPERATOR_LESS_OR_EQUAL) return left <= right;
    return comparison == OPERATOR_GREATER ? left > right : left >= right;
}

static bool compare_order(Renderer *renderer, Operator comparison, Value left, Value right) {
    if (is_small_integer(left) && is_small_integer(right))
        return matches_order(comparison, left.integer, right.integer);
    if (is_number(left) && is_number(right))
        return compare_numbers(renderer, (int[]){Py_LT, Py_LE, Py_GT, Py_GE}[comparison - OPERATOR_LESS], left, right);
    if (left.type == VALUE_STRING && right.type == VALUE_STRING) {
        TextRun a = flatten_string(renderer, left), b = flatten_string(renderer, right);
        size_t index = 0, length = Py_MIN(a.length, b.length);
        while (index < length && get_char(a, index) == get_char(b, index)) index++;
        charge_steps(renderer, index / 2);
        return index < length ? matches_order(comparison, get_char(a, index), get_char(b, index))
                              : matches_order(comparison, a.length, b.length);
    }
    if (is_set_like(left) && is_set_like(right))
        return matches_order(comparison, left.dict->count, right.dict->count) &&
               (comparison < OPERATOR_GREATER ? is_subset(renderer, left, right) : is_subset(renderer, right, left));
    if (!is_array(left) || left.type != right.type) raise_wrong_operands(renderer, "compare", left, right);
    size_t index = count_equal_items(renderer, left, right);
    charge_steps(renderer, index);
    if (index == left.count || index == right.count) return matches_order(comparison, left.count, right.count);
    enter_nesting(renderer);
    bool result = compare_order(renderer, comparison, left.items[index], right.items[index]);
    leave_nesting(renderer);
    return result;
}

bool compare_values(Renderer *renderer, Operator comparison, Value left, Value right) {
    switch (comparison) {
    case OPERATOR_EQUAL: return are_equal(renderer, left, right);
    case OPERATOR_NOT_EQUAL: return !are_equal(renderer, left, right);
    case OPERATOR_IN: return contains_item(renderer, right, left);
    case OPERATOR_NOT_IN: return !contains_item(renderer, right, left);
    default: return compare_order(renderer, comparison, left, right);
    }
}

/* Bottom-up merge sort. A right entry goes first only if its key strictly precedes the left one's, so equal keys keep
 * their order. */
void sort_entries(Renderer *renderer, DictEntry *entries, size_t count, bool is_reversed) {
    DictEntry *merged = ALLOCATE(renderer, DictEntry, count);
    Operator comparison = is_reversed ? OPERATOR_GREATER : OPERATOR_LESS;
    for (size_t width = 1; width < count; width *= 2) {
        charge_steps(renderer, 4 * count);
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = Py_MIN(start + width, count), end = Py_MIN(middle + width, count);
            for (size_t left = start, right = middle, index = start; index < end; index++) {
                bool takes_right =
                    left == middle ||
                    (right < end && compare_order(renderer, comparison, entries[right].key, entries[left].key));
                merged[index] = entries[takes_right ? right++ : left++];
            }
        }
        memcpy(entries, merged, count * sizeof *entries);
    }
}
