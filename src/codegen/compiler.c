#include "codegen/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support/files.h"
#include "support/isa.h"
#include "support/table.h"
#include "support/text.h"

enum { MOST_WORDS = 128, NAP_NANOSECONDS = 500000, NAPS_PER_QUESTION = 100 };

/* No contraction and no fast-math: each operation rounds as in eager. These follow any flags in CC,
 * and so override them. The process has libm loaded, so linking nothing saves the linker most of
 * its time. */
static const char COMMON_FLAGS[] =
#ifdef __x86_64__
    "-mfpmath=sse "
#endif
    "-std=gnu11 -O2 -fno-fast-math -fno-single-precision-constant -ffp-contract=off "
    "-fno-math-errno "
    "-fno-strict-aliasing -fno-tree-vectorize -fno-stack-protector "
    "-fno-asynchronous-unwind-tables -w -pipe -fPIC -shared -nostdlib";

static const char *const ISA_FLAGS[] = {
    [RUSH_ISA_BASELINE] = "",
    [RUSH_ISA_AVX2] = "-mavx2 -mfma -mf16c -mbmi2",
    [RUSH_ISA_AVX512] = "-mavx2 -mfma -mf16c -mbmi2 -mavx512f -mavx512dq -mavx512bw -mavx512vl"};

typedef struct {
    rush_arena arena;
    char *words[MOST_WORDS + 1];
    int count;
} command_line;

/* Zig would otherwise build for this very CPU, and with debugging information. */
static const char ZIG_WORDS[] = "cc -mcpu=baseline -g0";

static rush_path zig;
static atomic_bool uses_zig;
static bool (*wants_to_stop)(void);

void rush_set_compiler_host(const char *zig_path, bool (*is_interrupted)(void)) {
    zig = rush_path_of("%s", zig_path);
    wants_to_stop = is_interrupted;
}

static const char *named_command(void) {
    const char *command = getenv("CC");
    return command && command[strspn(command, " \t")] ? command : NULL;
}

const char *rush_compiler_command(void) {
    return named_command() ? named_command() : uses_zig ? zig.text : "cc";
}

bool rush_switch_to_zig(void) {
    return !named_command() && *zig.text && !atomic_exchange(&uses_zig, true);
}

static void add_word(command_line *line, const char *word) {
    if (line->count < MOST_WORDS) line->words[line->count++] = rush_arena_text(&line->arena, word);
}

static void add_words(command_line *line, const char *words) {
    char *rest = rush_arena_text(&line->arena, words);
    for (char *word; (word = strtok_r(rest, " \t", &rest));) add_word(line, word);
}

/* CC is a path, which may hold spaces, or else a command with arguments such as "ccache gcc". */
static command_line base_command(const char *command) {
    command_line line = {0};
    if (access(command, X_OK) == 0)
        add_word(&line, command);
    else
        add_words(&line, command);
    if (command == zig.text) add_words(&line, ZIG_WORDS);
    add_words(&line, COMMON_FLAGS);
    add_words(&line, ISA_FLAGS[rush_current_isa()]);
    return line;
}

static bool find_program(rush_arena *arena, const char *name, struct stat *found) {
    if (strchr(name, '/')) return stat(name, found) == 0;
    const char *search = getenv("PATH");
    char *rest = rush_arena_text(arena, search ? search : "");
    for (char *folder; (folder = strtok_r(rest, ":", &rest));)
        if (stat(rush_path_of("%s/%s", folder, name).text, found) == 0) return true;
    return false;
}

static uint64_t hash_command(uint64_t hash, const char *command) {
    command_line line = base_command(command);
    for (int k = 0; k < line.count; k++)
        hash = rush_hash_bytes(hash, line.words[k], strlen(line.words[k]));
    /* In "ccache gcc", it is the second word that an upgrade changes. */
    for (int k = 0; k < line.count && line.words[k][0] != '-'; k++) {
        struct stat program;
        if (find_program(&line.arena, line.words[k], &program))
            hash =
                rush_hash(rush_hash(hash, (uint64_t)program.st_size), (uint64_t)program.st_mtime);
    }
    rush_arena_free(&line.arena);
    return hash;
}

/* The same before and after a switch, so that the next process finds what Zig has built. */
uint64_t rush_compiler_identity(void) {
    if (named_command()) return hash_command(0, named_command());
    return hash_command(*zig.text ? hash_command(0, zig.text) : 0, "cc");
}

rush_status rush_compiler_start(const char *stem, const char *flags, pid_t *child,
                                rush_error *error) {
    command_line line = base_command(rush_compiler_command());
    add_words(&line, flags);
    add_word(&line, rush_path_of("%s.c", stem).text);
    add_word(&line, "-o");
    add_word(&line, rush_path_of("%s.so", stem).text);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, rush_path_of("%s.log", stem).text,
                                     O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    int fault = posix_spawnp(child, line.words[0], &files, NULL, line.words, environ);
    posix_spawn_file_actions_destroy(&files);
    rush_arena_free(&line.arena);
    if (!fault) return RUSH_OK;
    return rush_fail(error, RUSH_NO_COMPILER, "cannot run the C compiler '%s': %s",
                     rush_compiler_command(), strerror(fault));
}

/* A signal may go to any thread, and so need not end a wait that blocks. */
static int reap(pid_t child, bool *interrupted) {
    int outcome = 0; /* stays so if the program reaps its children itself; loading then tells */
    for (int naps = 1; waitpid(child, &outcome, WNOHANG) == 0; naps++) {
        *interrupted |= wants_to_stop && naps % NAPS_PER_QUESTION == 0 && wants_to_stop();
        if (*interrupted) kill(child, SIGKILL);
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    }
    *interrupted |= WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGINT;
    return outcome;
}

static rush_status wait_for(const char *stem, pid_t child, bool *interrupted, bool *crashed,
                            rush_error *error) {
    const int outcome = reap(child, interrupted);
    if (WIFEXITED(outcome) && WEXITSTATUS(outcome) == 0) return RUSH_OK;
    if (*interrupted) return rush_fail(error, RUSH_NO_COMPILER, "the C compiler was interrupted");
    size_t size;
    char *log = rush_read_file(rush_path_of("%s.log", stem).text, &size);
    *crashed = log && (strstr(log, "internal compiler error") || strstr(log, "a bug report"));
    const char *message = log && strstr(log, "error") ? strstr(log, "error") : log;
    if (!message || !*message) message = "it printed nothing";
    rush_fail(error, RUSH_NO_COMPILER, "the C compiler '%s' failed: %.*s", rush_compiler_command(),
              (int)strcspn(message, "\n"), message);
    free(log);
    return RUSH_NO_COMPILER;
}

/* Optimizers have bugs: GCC 12 crashes on some empty sums. -O1 gives the same bits.
 */
rush_status rush_compiler_wait(const char *stem, pid_t child, bool *interrupted,
                               rush_error *error) {
    bool crashed = false;
    rush_error first;
    rush_status status = wait_for(stem, child, interrupted, &crashed, &first);
    if (status == RUSH_OK) return RUSH_OK;
    if (!crashed || *interrupted) return rush_fail(error, status, "%s", first.message);
    status = rush_compiler_start(stem, "-O1", &child, error);
    return status == RUSH_OK ? wait_for(stem, child, interrupted, &crashed, error) : status;
}
