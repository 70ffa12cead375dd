/* The C enums that Python also uses, as classes of the extension module. */
#include "binding/exits.h"
#include "binding/merge/joins.h"
#include "binding/module.h"
#include "binding/record/calls.h"
#include "binding/record/dispatch.h"
#include "binding/record/hook.h"
#include "binding/record/host_nodes.h"
#include "rushlight.h"
#include "standalone/interface.h"
#include "support/memory.h"

typedef struct {
    const char *name;
    long value;
} member;

/* Python knows a member by its name in C, less the prefix. */
#define M(prefix, id) {#id, prefix##id}
#define EXIT(id) M(RUSH_EXIT_, id),
#define TIE(id) M(RUSH_TIE_, id),
#define MEMBERS(...) ((const member[]){__VA_ARGS__})

typedef struct {
    const char *name, *base;
    const member *members; /* up to one without a name */
} enumeration;

static const enumeration ENUMS[] = {
    {"Exit", "IntEnum", MEMBERS(RUSH_EXITS(EXIT){0})},
    {"Status", "IntEnum", MEMBERS(M(RUSH_, NO_COMPILER), M(RUSH_, NO_MEMORY), {0})},
    {"Level", "IntEnum",
     MEMBERS(M(RUSH_LEVEL_, SYMBOLIC), M(RUSH_LEVEL_, PLAIN_TENSORS), M(RUSH_LEVEL_, PLAIN_NUMBERS),
             {0})},
    {"Path", "IntEnum",
     MEMBERS(M(RUSH_PATH_, ADDED), M(RUSH_PATH_, KNOWN), M(RUSH_PATH_, INCONSISTENT),
             M(RUSH_PATH_, MISJOINED), {0})},
    {"Quirk", "IntFlag",
     MEMBERS(M(RUSH_QUIRK_, NO_FMA), M(RUSH_QUIRK_, OTHER_DRAWS), M(RUSH_QUIRK_, FP8_OVERFLOW),
             M(RUSH_QUIRK_, OTHER_TIES), M(RUSH_QUIRK_, OTHER_FACTORS),
             M(RUSH_QUIRK_, OTHER_SAMPLERS), M(RUSH_QUIRK_, LIBM_NORMALS), {0})},
    {"Place", "IntEnum",
     MEMBERS(M(RUSH_AT_, ARGUMENT), M(RUSH_AT_, CONSTANT), M(RUSH_AT_, OWNER),
             M(RUSH_AT_, ATTRIBUTE), M(RUSH_AT_, ITEM), M(RUSH_AT_, INDEX), M(RUSH_AT_, CELL),
             M(RUSH_AT_, CLASS), M(RUSH_AT_, MEMBER), M(RUSH_AT_, DICT), M(RUSH_AT_, CONTENTS),
             M(RUSH_AT_, CALL), {0})},
    {"Expect", "IntEnum",
     MEMBERS(M(RUSH_EXPECT_, NOTHING), M(RUSH_EXPECT_, IDENTICAL), M(RUSH_EXPECT_, EQUAL),
             M(RUSH_EXPECT_, SLOT), M(RUSH_EXPECT_, TYPE), M(RUSH_EXPECT_, OPAQUE),
             M(RUSH_EXPECT_, SIZE), M(RUSH_EXPECT_, METHODS), M(RUSH_EXPECT_, NUMBER),
             M(RUSH_EXPECT_, TENSOR), M(RUSH_EXPECT_, GENERATOR), {0})},
    {"Making", "IntEnum",
     MEMBERS(M(RUSH_MAKE_, CONSTANT), M(RUSH_MAKE_, SLOT), M(RUSH_MAKE_, TENSOR),
             M(RUSH_MAKE_, NUMBER), M(RUSH_MAKE_, TUPLE), M(RUSH_MAKE_, EMPTY), M(RUSH_MAKE_, CALL),
             M(RUSH_MAKE_, STORE), M(RUSH_MAKE_, APPEND), {0})},
    {"Attention", "IntEnum",
     MEMBERS(M(RUSH_CODE_, FOLLOWED), M(RUSH_CODE_, SKIPPED), M(RUSH_CODE_, UNRECORDED),
             M(RUSH_CODE_, KERNEL), {0})},
    {"Treatment", "IntEnum",
     MEMBERS(M(RUSH_CALL_, REFUSED), M(RUSH_CALL_, FOLLOWED), M(RUSH_CALL_, READS),
             M(RUSH_CALL_, COMPARES), M(RUSH_CALL_, MEASURES), M(RUSH_CALL_, APPENDS),
             M(RUSH_CALL_, GETS_ITEM), M(RUSH_CALL_, SETS_ITEM), M(RUSH_CALL_, GETS_ATTRIBUTE),
             M(RUSH_CALL_, SETS_ATTRIBUTE), M(RUSH_CALL_, GETS_DICT), M(RUSH_CALL_, COUNTS),
             M(RUSH_CALL_, GETS_MEMBER), M(RUSH_CALL_, ALLOCATES), M(RUSH_CALL_, CONSTRUCTS), {0})},
    {"Trait", "IntFlag",
     MEMBERS(M(RUSH_OPERATOR_, ATEN), M(RUSH_OPERATOR_, RANDOM),
             M(RUSH_OPERATOR_, SIZES_FOLLOW_DATA), M(RUSH_OPERATOR_, CHANGES_LAYOUT),
             M(RUSH_OPERATOR_, RESIZES), M(RUSH_OPERATOR_, MAY_VIEW),
             M(RUSH_OPERATOR_, GIVES_SYMINTS), {0})},
    {"Role", "IntEnum",
     MEMBERS(M(RUSH_FRAME_, RUNNING), M(RUSH_FRAME_, CALLING), M(RUSH_FRAME_, SUSPENDED), {0})},
    {"Test", "IntEnum",
     MEMBERS(M(RUSH_TEST_, ERROR), M(RUSH_TEST_, BRANCH), M(RUSH_TEST_, LOOP), {0})},
    {"Tie", "IntEnum", MEMBERS(RUSH_TIE_KINDS(TIE){0})},
};

static PyObject *make_enum(PyObject *library, const enumeration *about) {
    PyObject *pairs = PyList_New(0);
    for (const member *next = about->members; pairs && next->name; next++) {
        PyObject *pair = Py_BuildValue("sl", next->name, next->value);
        if (!pair || PyList_Append(pairs, pair)) Py_CLEAR(pairs);
        Py_XDECREF(pair);
    }
    PyObject *made =
        pairs ? PyObject_CallMethod(library, about->base, "sN", about->name, pairs) : NULL;
    if (made && PyObject_SetAttrString(made, "__module__", RUSH_NAME("rushlight._core")))
        Py_CLEAR(made);
    return made;
}

int rush_add_enums(PyObject *module) {
    PyObject *library = PyImport_ImportModule("enum");
    int outcome = library ? 0 : -1;
    for (int k = 0; !outcome && k < RUSH_COUNT_OF(ENUMS); k++) {
        PyObject *made = make_enum(library, &ENUMS[k]);
        outcome = PyModule_AddObjectRef(module, ENUMS[k].name, made);
        Py_XDECREF(made);
    }
    Py_XDECREF(library);
    return outcome ? outcome : PyModule_AddIntConstant(module, "LAYOUT_VARIES", RUSH_LAYOUT_VARIES);
}
