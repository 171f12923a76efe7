/* Runs a compiled regex over a text. */
#pragma once
#include "engine/text.h"

/* Writes the MARK_ flags of each position, the end included, to the low bits of `marks`. Three passes reuse the array:
 * the lookbehind DFA's states, then the reverse DFA's, then the forward DFA's output. */
static void mark_matches(const Automaton *tables, Text text, uint16_t *marks) {
    const Automaton automaton = *tables;
    size_t lookbehind_state = 0;
    for (size_t index = 0; automaton.lookbehind_transitions && index < text.length; index++) {
        marks[index] = (uint16_t)lookbehind_state;
        size_t class = get_char_value(automaton.char_classes, text.chars[index]);
        lookbehind_state = automaton.lookbehind_transitions[lookbehind_state * automaton.class_count + class];
    }
    size_t reverse_state = marks[text.length] = automaton.end_states[lookbehind_state];
    for (size_t index = text.length; index-- > 0;) {
        size_t row = get_char_value(automaton.char_classes, text.chars[index]);
        if (automaton.lookbehind_transitions) row += (size_t)marks[index] * automaton.class_count;
        reverse_state = marks[index] =
            (automaton.reverse_transitions + row * automaton.reverse_state_count)[reverse_state];
    }
    for (size_t index = 0, state = 0; index <= text.length; index++) {
        marks[index] = (automaton.forward_transitions + (size_t)marks[index] * automaton.forward_state_count)[state];
        state = marks[index] >> MARK_BITS;
    }
}
