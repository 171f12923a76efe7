/* The code that depends on the layout of CPython's objects. `check_int_layout` verifies its assumptions on import. */
#include "python/binding.h"

/* One int object for each id. Like CPython's small ints they are immortal and lie in one array, so a list can point to
 * one without reading it or changing its reference count.
 *
 * This assumes that an int of one digit fits in a PyLongObject and holds no pointer to itself, and that the PyObject
 * header of a small int is all that makes an object immortal. */
static struct {
    PyLongObject *array;
    uint32_t count;        /* of those that are initialized */
    size_t unshared_count; /* of the ordinary ints that were returned instead */
} shared_ints;

#ifdef Py_GIL_DISABLED
/* Threads would race to initialize shared ints, so there are none. */
static PyObject *create_unshared_int(uint32_t value) { return PyLong_FromUnsignedLong(value); }
bool check_int_layout(void) { return true; }
#else
/* The array's page faults cost more than they save until a process has returned many ids. It then grows in small steps,
 * so that no call pays for all of it. */
enum { MAX_SHARED_INTS = 1 << 19, UNSHARED_INTS_BEFORE_SHARING = 64 << 10, SHARED_INTS_PER_STEP = 64 };
_Static_assert(MAX_SHARED_INTS <= PyLong_MASK, "a shared int has one digit");

static size_t get_one_digit_int_size(void) { return (size_t)(PyLong_Type.tp_basicsize + PyLong_Type.tp_itemsize); }

static void copy_as_immortal(PyObject *target, PyObject *number) {
    memcpy(target, number, get_one_digit_int_size());
    *target = *Py_GetConstantBorrowed(Py_CONSTANT_ONE);
}

static bool extend_shared_ints(void) {
    if (!shared_ints.array) {
        const size_t bytes = MAX_SHARED_INTS * sizeof *shared_ints.array;
        if (!(shared_ints.array = map_pages(bytes))) return PyErr_NoMemory();
        /* Small pages would take a thousand faults, and random reads of them miss the TLB. */
        advise_huge_pages(shared_ints.array, bytes);
    }
    do {
        PyObject *number = PyLong_FromUnsignedLong(shared_ints.count);
        if (!number) return false;
        copy_as_immortal((PyObject *)(shared_ints.array + shared_ints.count), number);
        Py_DECREF(number);
    } while (++shared_ints.count % SHARED_INTS_PER_STEP);
    return true;
}

static __attribute__((noinline)) PyObject *create_unshared_int(uint32_t value) {
    bool should_extend = ++shared_ints.unshared_count > UNSHARED_INTS_BEFORE_SHARING && value < MAX_SHARED_INTS;
    return should_extend && !extend_shared_ints() ? NULL : PyLong_FromUnsignedLong(value);
}

bool check_int_layout(void) {
    PyLongObject copy;
    PyObject *number = PyLong_FromLong(MAX_SHARED_INTS - 1), *object = (PyObject *)&copy;
    if (!number) return false;
    bool fits = get_one_digit_int_size() <= sizeof copy;
    if (fits) copy_as_immortal(object, number);
    Py_DECREF(number);
    if (fits && PyUnstable_IsImmortal(object) && PyLong_AsLong(object) == MAX_SHARED_INTS - 1) return true;
    PyErr_SetString(PyExc_ImportError, "this Python lays out int objects in a way that tokc does not support");
    return false;
}
#endif

PyObject *get_shared_int(uint32_t value) {
    return LIKELY(value < shared_ints.count) ? (PyObject *)(shared_ints.array + value) : create_unshared_int(value);
}

#ifdef Py_GIL_DISABLED
PyObject *allocate_id_list(size_t capacity) {
    PyObject *list = PyList_New((Py_ssize_t)capacity);
    if (list) Py_SET_SIZE(list, 0);
    return list;
}
#else
/* glibc maps new pages for a block that is larger than any it has freed, as each list of a growing conversation would
 * be. So the block of a long list is rounded up to about a power of two. The excess is never touched. */
INLINE size_t round_list_capacity(size_t capacity) {
    return LIKELY(capacity < 16 << 10) ? capacity : make_low_mask(64 - (size_t)__builtin_clzll(capacity));
}

/* Unlike PyList_New, this does not zero the items. It assumes that a list frees them with PyMem_Free. */
PyObject *allocate_id_list(size_t capacity) {
    PyListObject *list = (PyListObject *)PyList_New(0);
    if (!list || !capacity) return (PyObject *)list;
    if (!(list->ob_item = PyMem_New(PyObject *, round_list_capacity(capacity)))) {
        Py_DECREF(list);
        return PyErr_NoMemory();
    }
    list->allocated = (Py_ssize_t)capacity;
    return (PyObject *)list;
}
#endif

bool append_ids_to_list(PyObject *list, const uint32_t *ids, size_t count) {
    if (!count) return true;
    PyObject **items = ((PyListObject *)list)->ob_item + Py_SIZE(list);
    PyLongObject *array = shared_ints.array;
    uint32_t shared_count = shared_ints.count;
    size_t index = 0;
#pragma GCC unroll 4
    for (; index < count; index++) {
        uint32_t id = ids[index];
        /* Whoever reads or frees the list loads each int. */
        if (LIKELY(id < shared_count)) __builtin_prefetch(items[index] = (PyObject *)(array + id), 0, 2);
        else if (!(items[index] = get_shared_int(id))) break;
    }
    Py_SET_SIZE(list, Py_SIZE(list) + (Py_ssize_t)index);
    return index == count;
}

bool append_memoized_ids_to_list(PyObject *list, const uint32_t *ids, size_t count, bool *are_shared) {
    if (!*are_shared) {
        size_t unshared_count = shared_ints.unshared_count;
        if (!append_ids_to_list(list, ids, count)) return false;
        if (count && shared_ints.count && shared_ints.unshared_count == unshared_count) *are_shared = true;
        return true;
    }
    PyObject **items = ((PyListObject *)list)->ob_item + Py_SIZE(list);
    PyLongObject *array = shared_ints.array;
    size_t index = 0;
    /* Steps of constant length, which compilers vectorize. */
    for (; index + 8 <= count; index += 8)
        for (size_t lane = 0; lane < 8; lane++) items[index + lane] = (PyObject *)(array + ids[index + lane]);
    for (; index < count; index++) items[index] = (PyObject *)(array + ids[index]);
    Py_SET_SIZE(list, Py_SIZE(list) + (Py_ssize_t)count);
    return true;
}
