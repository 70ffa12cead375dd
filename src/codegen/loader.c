#include "codegen/loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/cache.h"
#include "codegen/compiler.h"

static const int64_t LARGEST_CACHE = (int64_t)1 << 30;

/* Starting a compiler costs about as much as this many bytes of kernels. */
enum { BYTES_PER_COMPILER = 2000, MOST_UNITS = 16 };

static const char PRELUDE[] = {
#include "prelude.inc"
    0};

/* A script in CC can add flags after ours. Most show in a macro, but contraction never does, so a
 * library also shows how it rounds: the product is 1 + 2^-11 + 2^-24, which only an FMA keeps. */
static const char OPENING[] =
    "#if __FAST_MATH__ || __FINITE_MATH_ONLY__ || __FLT_EVAL_METHOD__ % 16 || "
    "(defined __GCC_IEC_559 && !__GCC_IEC_559)\n"
    "#error flags such as -ffast-math would change the results; take them out of CC\n"
    "#endif\n"
    "int rush_rounds_each(float factor, float large) {\n"
    "    return factor * factor - (1 + 0x1p-11f) == 0 && factor + large - large == 0;\n"
    "}\n";

static bool rounds_each_operation(void *library) {
    int (*check)(float, float) = (int (*)(float, float))dlsym(library, "rush_rounds_each");
    return !check || check(1 + 0x1p-12F, 0x1p40F);
}

typedef struct {
    char name[40];
    rush_kernel_function *function;
    const rush_source *pending; /* while this call is to compile it */
    int unit;
} known_kernel;

typedef struct {
    rush_arena arena;
    rush_table table;
    long long bytes; /* of their bodies */
} known_kernels;

/* Apart, since one thread may load for a run while another loads for a plan. */
static known_kernels for_plans, for_runs;

/* One run of the compiler. Its kernels share a lane size, which the prelude is read with. */
typedef struct {
    bool wide;
    bool is_scalar;
    rush_writer text;
    rush_path stem;
    pid_t compiler;
} unit;

typedef struct {
    rush_arena arena;
    rush_path cache;   /* empty if there is none to trust */
    rush_table loaded; /* the libraries that have been read from it */
    RUSH_LIST(known_kernel *) missing;
    unit units[MOST_UNITS];
    int unit_count;
    bool interrupted;
} batch;

static bool same_name(const void *item, const void *wanted) {
    return strcmp(((const known_kernel *)item)->name, wanted) == 0;
}

static known_kernel *entry_for(known_kernels *known, const rush_source *source,
                               uint64_t toolchain) {
    size_t length = strlen(source->body);
    uint64_t first = rush_hash_bytes(toolchain + source->wide, source->body, length);
    uint64_t second = rush_hash_bytes(~toolchain, source->body + 1, length - 1);
    known_kernel wanted = {0};
    (void)snprintf(wanted.name, sizeof wanted.name, "rush_%016" PRIx64 "%016" PRIx64, first,
                   second);
    known_kernel *entry = rush_table_find(&known->table, first, same_name, wanted.name);
    if (entry) return entry;
    entry = rush_arena_copy(&known->arena, &wanted, sizeof wanted);
    rush_table_add(&known->arena, &known->table, first, entry);
    known->bytes += (long long)length;
    return entry;
}

static void bind(known_kernel *entry, void *library) {
    entry->function = library ? (rush_kernel_function *)dlsym(library, entry->name) : NULL;
}

static int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
}

static void plan_units(batch *work) {
    size_t bytes[2] = {0};
    RUSH_EACH (entry, work->missing)
        bytes[(*entry)->pending->wide] += strlen((*entry)->pending->body);
    size_t cores = (size_t)RUSH_MIN(usable_cores(), MOST_UNITS - 2);
    size_t total = RUSH_MAX(bytes[0] + bytes[1], 1);
    for (int wide = 0; wide < 2; wide++) {
        size_t count =
            RUSH_MIN((cores * bytes[wide] + total / 2) / total, bytes[wide] / BYTES_PER_COMPILER);
        for (count = RUSH_MAX(count, bytes[wide] > 0); count; count--) {
            unit *added = &work->units[work->unit_count++];
            added->wide = wide;
            rush_put_line(&added->text, "%s#define RUSH_LANE_BYTES %d\n%s", OPENING, wide ? 8 : 4,
                          PRELUDE);
        }
    }
}

static void add_to_shortest_unit(batch *work, known_kernel *entry) {
    entry->unit = -1;
    for (int k = 0; k < work->unit_count; k++)
        if (work->units[k].wide == entry->pending->wide &&
            (entry->unit < 0 || work->units[k].text.length < work->units[entry->unit].text.length))
            entry->unit = k;
    rush_put_line(&work->units[entry->unit].text,
                  "int %s(char *const *pointers, const rush_scalar *numbers, rush_i64 begin, "
                  "rush_i64 end) {\n%s}",
                  entry->name, entry->pending->body);
}

static rush_status start_unit(unit *job, rush_error *error) {
    rush_path source = rush_path_of("%s.c", job->stem.text);
    if (!rush_write_file(source.text, "wbe", job->text.text, job->text.length))
        return rush_fail(error, RUSH_NO_COMPILER, "cannot write %s: %s", source.text,
                         strerror(errno));
    /* On scalar code, -O2 takes half as long again and gains next to nothing. */
    return rush_compiler_start(job->stem.text, job->is_scalar ? "-O1" : "", &job->compiler, error);
}

static rush_status load_unit(batch *work, int number, rush_error *error) {
    rush_path path = rush_path_of("%s.so", work->units[number].stem.text);
    bool keep = *work->cache.text && rush_cache_seal(path.text);
    void *library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    if (library && !rounds_each_operation(library))
        return rush_fail(error, RUSH_NO_COMPILER,
                         "the C compiler '%s' fuses or reorders arithmetic, which would change the "
                         "results; take flags such as -ffp-contract=fast out of CC",
                         rush_compiler_command());
    RUSH_EACH (entry, work->missing) {
        if ((*entry)->unit != number) continue;
        bind(*entry, library);
        if (!(*entry)->function)
            return rush_fail(error, RUSH_NO_COMPILER,
                             "cannot load what the C compiler '%s' built: %s",
                             rush_compiler_command(), library ? "a kernel is missing" : dlerror());
        if (keep) rush_cache_add(work->cache.text, (*entry)->name, path.text);
    }
    return RUSH_OK;
}

/* `parent` is the cache if possible, because hard links do not cross file systems. */
static rush_status build_in(batch *work, const char *parent, int *runs, rush_error *error) {
    rush_path workshop;
    if (!rush_cache_workshop(parent, &workshop))
        return rush_fail(error, RUSH_NO_COMPILER, "cannot make a folder in '%s': %s", parent,
                         strerror(errno));
    rush_status status = RUSH_OK;
    int started = 0;
    for (int k = 0; k < work->unit_count; k++) {
        work->units[k].stem = rush_path_of("%s/%d", workshop.text, k);
        if (status == RUSH_OK) status = start_unit(&work->units[k], error);
        started += status == RUSH_OK;
    }
    *runs += started;
    for (int k = 0; k < work->unit_count; k++) {
        const unit *job = &work->units[k];
        if (k < started &&
            rush_compiler_wait(job->stem.text, job->compiler, &work->interrupted, error) != RUSH_OK)
            status = RUSH_NO_COMPILER;
        if (status == RUSH_OK) status = load_unit(work, k, error);
    }
    rush_cache_remove_workshop(workshop.text);
    return status;
}

static rush_status build_anywhere(batch *work, int *runs, rush_error *error) {
    rush_status status = build_in(work, work->cache.text, runs, error);
    if (status == RUSH_OK || work->interrupted) return status;
    /* The cache's disk may be full, read-only, or closed to running code. */
    const rush_path cache = work->cache;
    const char *temporary = getenv("TMPDIR");
    work->cache.text[0] = '\0';
    status = build_in(work, temporary && *temporary == '/' ? temporary : "/tmp", runs, error);
    work->cache = cache;
    return status;
}

static rush_status build_units(batch *work, int *runs, rush_error *error) {
    static atomic_bool trimmed;
    if (!atomic_exchange(&trimmed, true) && *work->cache.text)
        rush_cache_trim(work->cache.text, LARGEST_CACHE);
    rush_status status = build_anywhere(work, runs, error);
    if (status != RUSH_OK && !work->interrupted && rush_switch_to_zig())
        status = build_anywhere(work, runs, error);
    for (int k = 0; k < work->unit_count; k++) free(work->units[k].text.text);
    return status;
}

static batch *open_batch(void) {
    batch *work = rush_allocate(sizeof *work);
    work->cache = rush_cache_folder();
    if (!rush_cache_open(work->cache.text)) work->cache.text[0] = '\0';
    return work;
}

static void close_batch(batch *work) {
    RUSH_EACH (entry, work->missing) (*entry)->pending = NULL;
    rush_arena_free(&work->arena);
    free(work);
}

static void find_or_note_missing(batch *work, known_kernel *entry, const rush_source *source) {
    if (entry->function || entry->pending) return;
    if (*work->cache.text)
        bind(entry, rush_cache_load(work->cache.text, entry->name, &work->arena, &work->loaded));
    if (entry->function) return;
    entry->pending = source;
    RUSH_PUSH(&work->arena, work->missing, entry);
}

static rush_status load_kernels(known_kernels *known, rush_source *const *sources, int count,
                                int *runs, rush_error *error) {
    if (!count) return RUSH_OK;
    batch *work = open_batch();
    uint64_t toolchain = rush_hash_bytes(rush_compiler_identity(), PRELUDE, sizeof PRELUDE);
    known_kernel **entries = RUSH_NEW(&work->arena, known_kernel *, count);
    for (int k = 0; k < count; k++) {
        entries[k] = entry_for(known, sources[k], toolchain);
        find_or_note_missing(work, entries[k], sources[k]);
    }
    rush_status status = RUSH_OK;
    if (work->missing.count) {
        plan_units(work);
        RUSH_EACH (entry, work->missing) add_to_shortest_unit(work, *entry);
        status = build_units(work, runs, error);
    }
    for (int k = 0; k < count; k++) sources[k]->function = entries[k]->function;
    close_batch(work);
    return status;
}

rush_status rush_load_kernels(rush_source *const *sources, int count, int *runs,
                              rush_error *error) {
    return load_kernels(&for_plans, sources, count, runs, error);
}

bool rush_load_deferred_kernels(rush_source *const *sources, int count, int *runs) {
    return load_kernels(&for_runs, sources, count, runs, &(rush_error){""}) == RUSH_OK;
}

rush_any_function *rush_load_hot_function(const char *prelude, const char *definition, int *runs) {
    batch *work = open_batch();
    const rush_source source = {.body = definition};
    known_kernel *entry = entry_for(
        &for_runs, &source, rush_hash_bytes(rush_compiler_identity(), prelude, strlen(prelude)));
    find_or_note_missing(work, entry, &source);
    if (work->missing.count) {
        work->units[0].is_scalar = true;
        rush_put_line(&work->units[work->unit_count++].text, "%s%s\nint %s%s", OPENING, prelude,
                      entry->name, definition);
        build_units(work, runs, &(rush_error){""});
    }
    close_batch(work);
    return (rush_any_function *)entry->function;
}

long long rush_kernel_bytes(void) { return for_plans.bytes; }
