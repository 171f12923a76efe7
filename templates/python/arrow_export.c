/* Exports rows of ids as an Arrow large_list<uint32>, with no copy. */
#include "python/arrow.h"

static void destroy_schema_capsule(PyObject *capsule) {
    ArrowSchema *schema = PyCapsule_GetPointer(capsule, "arrow_schema");
    if (schema->release) schema->release(schema);
    free(schema);
}

static void destroy_array_capsule(PyObject *capsule) {
    ArrowArray *array = PyCapsule_GetPointer(capsule, "arrow_array");
    if (array->release) array->release(array);
    free(array);
}

static PyObject *wrap_in_capsule(void *allocation, const char *name, PyCapsule_Destructor destroy) {
    PyObject *capsule = allocation ? PyCapsule_New(allocation, name, destroy) : PyErr_NoMemory();
    if (!capsule) free(allocation);
    return capsule;
}

PyObject *create_schema_capsule(ArrowSchema **schema) {
    return wrap_in_capsule(*schema = calloc(1, sizeof **schema), "arrow_schema", destroy_schema_capsule);
}

PyObject *create_array_capsule(ArrowArray **array) {
    return wrap_in_capsule(*array = calloc(1, sizeof **array), "arrow_array", destroy_array_capsule);
}

/* A consumer may move the child out and release it separately from its parent, so each has its own allocation. */
typedef struct {
    PyObject *owner;
    const void *buffers[2];
    ArrowArray child, *children[1];
} ExportedArray;

typedef struct {
    ArrowSchema child, *children[1];
} ExportedSchema;

static void release_exported_schema(ArrowSchema *schema) {
    free(schema->private_data);
    schema->release = NULL;
}

static void release_exported_array(ArrowArray *array) {
    ExportedArray *exported = array->private_data;
    if (exported->child.release) exported->child.release(&exported->child);
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(exported->owner);
        PyGILState_Release(state);
    }
    array->release = NULL;
    free(exported);
}

/* These two return null or false, with no exception, if there is no memory. */
static ExportedArray *fill_exported_array(ArrowArray *array, PyObject *owner, const void *data, int64_t length,
                                          int64_t child_count) {
    ExportedArray *exported = calloc(1, sizeof *exported);
    if (!exported) return NULL;
    exported->owner = Py_NewRef(owner), exported->buffers[1] = data, exported->children[0] = &exported->child;
    *array = (ArrowArray){.length = length,
                          .buffer_count = 2,
                          .child_count = child_count,
                          .buffers = exported->buffers,
                          .children = exported->children,
                          .release = release_exported_array,
                          .private_data = exported};
    return exported;
}

static bool fill_exported_schema(ArrowSchema *schema) {
    const int64_t nullable = 2;
    ExportedSchema *exported = malloc(sizeof *exported);
    if (!exported) return false;
    exported->child = (ArrowSchema){"I", "item", NULL, nullable, 0, NULL, NULL, release_exported_schema, NULL};
    exported->children[0] = &exported->child;
    *schema = (ArrowSchema){"+L", "", NULL, nullable, 1, exported->children, NULL, release_exported_schema, exported};
    return true;
}

PyObject *export_arrow(PyObject *owner, const int64_t *bounds, size_t row_count, const uint32_t *ids) {
    ArrowSchema *schema;
    ArrowArray *array = NULL;
    PyObject *schema_capsule = create_schema_capsule(&schema);
    PyObject *capsules = Py_BuildValue("NN", schema_capsule, schema_capsule ? create_array_capsule(&array) : NULL);
    if (!capsules) return NULL;
    ExportedArray *lists =
        fill_exported_schema(schema) ? fill_exported_array(array, owner, bounds, (int64_t)row_count, 1) : NULL;
    if (lists && fill_exported_array(&lists->child, owner, ids, bounds[row_count], 0)) return capsules;
    Py_DECREF(capsules);
    return PyErr_NoMemory();
}
