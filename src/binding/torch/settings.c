#include "binding/torch/settings.h"

#include <dlfcn.h>

#include "support/memory.h"

/* Methods of at::Context. A version of PyTorch that lacks one lacks the setting too. */
static const char *const SWITCHES[] = {
    "_ZNK2at7Context23deterministicAlgorithmsEv",
    "_ZNK2at7Context31deterministicAlgorithmsWarnOnlyEv",
    "_ZNK2at7Context36deterministicFillUninitializedMemoryEv",
    "_ZNK2at7Context16userEnabledCuDNNEv",
    "_ZNK2at7Context17userEnabledMkldnnEv",
    "_ZNK2at7Context17userEnabledNNPACKEv",
    "_ZNK2at7Context18userEnabledMathSDPEv",
    "_ZNK2at7Context19userEnabledFlashSDPEv",
    "_ZNK2at7Context17userEnabledFA3SDPEv",
    "_ZNK2at7Context19userEnabledCuDNNSDPEv",
    "_ZNK2at7Context26userEnabledMemEfficientSDPEv",
    "_ZNK2at7Context26userEnabledOverrideableSDPEv",
    "_ZNK2at7Context29allowFP16BF16ReductionMathSDPEv",
};

enum { ATTENTION_BACKENDS = 5, BITS_PER_BACKEND = 3 };

/* It is returned through memory, so spare room does no harm if a later version adds back ends. */
typedef struct {
    int32_t backends[4 * ATTENTION_BACKENDS];
} attention_order;

static struct {
    void *context;
    bool (*switches[RUSH_COUNT_OF(SWITCHES)])(void *);
    int switch_count;
    attention_order (*attention_order)(void *);
    bool (*warns_always)(void);
    const bool *detects_anomalies;
    PyObject *dynamo; /* the globals of the module that keeps the stance, once it is imported */
    PyObject *stance; /* the last one seen there */
    bool forces_eager;
} torch;

int rush_settings_start(void *library) {
    void *(*global_context)(void);
    *(void **)&global_context = dlsym(library, "_ZN2at13globalContextEv");
    *(void **)&torch.attention_order = dlsym(library, "_ZN2at7Context16sDPPriorityOrderEv");
    *(void **)&torch.warns_always = dlsym(library, "_ZN3c1012WarningUtils14get_warnAlwaysEv");
    torch.detects_anomalies = dlsym(library, "_ZN5torch8autograd11AnomalyMode8_enabledE");
    if (!global_context || !torch.attention_order || !torch.warns_always ||
        !torch.detects_anomalies) {
        PyErr_SetString(PyExc_RuntimeError, "this build of PyTorch hides its settings");
        return -1;
    }
    torch.context = global_context();
    torch.switch_count = 0;
    for (int k = 0; k < RUSH_COUNT_OF(SWITCHES); k++) {
        void *getter = dlsym(library, SWITCHES[k]);
        if (getter) *(void **)&torch.switches[torch.switch_count++] = getter;
    }
    return 0;
}

static bool flushes_denormals(void) {
#if defined(__x86_64__)
    enum { FLUSH_TO_ZERO = 1 << 15 };
    return __builtin_ia32_stmxcsr() & FLUSH_TO_ZERO;
#else
    enum { FLUSH_TO_ZERO = 1 << 24 };
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control & FLUSH_TO_ZERO;
#endif
}

static bool is_in_dual_level(void) {
    PyObject *level = PyDict_GetItemWithError(rush_lent.forward_ad, RUSH_NAME("_current_level"));
    return level && PyLong_AsLong(level) >= 0;
}

static bool stance_forces_eager(void) {
    if (!torch.dynamo) {
        PyObject *module = PyDict_GetItemWithError(PyImport_GetModuleDict(),
                                                   RUSH_NAME("torch._dynamo.eval_frame"));
        if (!module) return false;
        torch.dynamo = Py_NewRef(PyModule_GetDict(module));
    }
    PyObject *stance = PyDict_GetItemWithError(torch.dynamo, RUSH_NAME("_stance"));
    if (stance && stance != torch.stance) {
        Py_XSETREF(torch.stance, Py_NewRef(stance));
        PyObject *name = PyObject_GetAttr(stance, RUSH_NAME("stance"));
        torch.forces_eager = name && PyUnicode_CompareWithASCIIString(name, "force_eager") == 0;
        Py_XDECREF(name);
        rush_clear_error();
    }
    return torch.forces_eager;
}

uint64_t rush_current_settings(void) {
    const bool flags[] = {*torch.detects_anomalies, torch.warns_always(), flushes_denormals(),
                          is_in_dual_level(), stance_forces_eager()};
    uint64_t bits = 0;
    for (int k = 0; k < RUSH_COUNT_OF(flags); k++) bits = bits << 1 | flags[k];
    for (int k = 0; k < torch.switch_count; k++)
        bits = bits << 1 | torch.switches[k](torch.context);
    const attention_order order = torch.attention_order(torch.context);
    for (int k = 0; k < ATTENTION_BACKENDS; k++)
        bits = bits << BITS_PER_BACKEND ^ (uint64_t)order.backends[k];
    return bits;
}
