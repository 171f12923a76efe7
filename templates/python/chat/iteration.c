/* Python's len() and iter() for every type of value. */
#include "python/chat/renderer.h"

bool is_iterable(Value value) {
    return value.type == VALUE_UNDEFINED || (value.type >= VALUE_STRING && value.type <= VALUE_GENERATOR);
}

int64_t get_length(Renderer *renderer, Value value) {
    switch (value.type) {
    case VALUE_UNDEFINED: return 0;
    case VALUE_STRING: return (int64_t)get_string_length(value);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE: return value.count;
    case VALUE_DICT:
    case VALUE_DICT_KEYS:
    case VALUE_DICT_VALUES:
    case VALUE_DICT_ITEMS: return value.dict->count;
    case VALUE_LOOP: return get_loop_length(renderer, value.loop);
    default: return -1;
    }
}

Value get_nth_item(Renderer *renderer, Value value, size_t index) {
    switch (value.type) {
    case VALUE_STRING: return copy_with_markup(slice_string(renderer, value, index, index + 1), false);
    case VALUE_RANGE:
        return make_integer((int64_t)((uint64_t)value.range->start + index * (uint64_t)value.range->step));
    case VALUE_DICT:
    case VALUE_DICT_KEYS: return value.dict->entries[index].key;
    case VALUE_DICT_VALUES: return value.dict->entries[index].value;
    case VALUE_DICT_ITEMS:
        return (Value){.type = VALUE_TUPLE, .count = 2, .items = (Value *)(value.dict->entries + index)};
    default: return value.items[index];
    }
}

Iterator make_iterator(Renderer *renderer, Value value) {
    if (!is_iterable(value)) raise_wrong_type(renderer, "expected an iterable", value);
    return (Iterator){value, 0};
}

static NO_INLINE bool advance_generator(Renderer *renderer, Generator *generator, Value *item) {
    if (generator->is_finished) return false;
    enter_nesting(renderer);
    generator->is_finished = !generator->advance(renderer, generator, item);
    generator->is_started = true;
    leave_nesting(renderer);
    return !generator->is_finished;
}

bool advance_iterator(Renderer *renderer, Iterator *iterator, Value *item) {
    charge_steps(renderer, 2);
    if (iterator->source.type == VALUE_GENERATOR) return advance_generator(renderer, iterator->source.generator, item);
    if ((int64_t)iterator->index >= get_length(renderer, iterator->source)) return false;
    *item = get_nth_item(renderer, iterator->source, iterator->index++);
    return true;
}

/* Python's list(). */
Value collect_items(Renderer *renderer, Value value) {
    if (value.type == VALUE_LIST) return value;
    Iterator iterator = make_iterator(renderer, value);
    ValueVector items = {0};
    for (Value item; advance_iterator(renderer, &iterator, &item);) PUSH(renderer, items, item);
    PUSH(renderer, items, ABSENT_VALUE);
    return (Value){.type = VALUE_LIST, .count = (uint32_t)items.count - 1, .items = items.items};
}

Value make_generator(Renderer *renderer, bool (*advance)(Renderer *, Generator *, Value *), Value input,
                     CallArguments arguments) {
    /* The caller's arguments may be on the C stack. */
    arguments.positional = copy_array(renderer, VALUE_TUPLE, arguments.positional, arguments.count).items;
    Generator *generator = ALLOCATE(renderer, Generator, 1);
    *generator = (Generator){.advance = advance, .input = input, .arguments = arguments};
    return (Value){.type = VALUE_GENERATOR, .generator = generator};
}
