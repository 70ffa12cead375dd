/* The kernel cache under faults. A process remembers the kernels that it has loaded, so each start
 * of a program is played by a child process. */
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "unit.h"

#include "codegen/cache.h"
#include "codegen/loader.h"
#include "support/isa.h"

/* A start exits with its number of compiler runs, or with one of these. */
enum { NO_COMPILER = 100, WRONG_RESULT, KILLED, NOT_PERMITTED, LITTER };

enum { MOST_KERNELS = 8, HANGS_AFTER_SECONDS = 120 };

static const time_t DAY = 24 * 60 * 60;

static rush_path root, cache, temporary;

static int load_and_run(int first, int count) {
    rush_source sources[MOST_KERNELS];
    rush_source *pointers[MOST_KERNELS] = {NULL};
    char bodies[MOST_KERNELS][32];
    for (int k = 0; k < count; k++) {
        (void)snprintf(bodies[k], sizeof bodies[k], "return %d;\n", first + k);
        sources[k] = (rush_source){.body = bodies[k]};
        pointers[k] = &sources[k];
    }
    int runs = 0;
    rush_error error = {""};
    if (rush_load_kernels(pointers, count, &runs, &error) != RUSH_OK) {
        rush_write_file(rush_path_of("%s/error", root.text).text, "w", error.message,
                        strlen(error.message));
        return NO_COMPILER;
    }
    for (int k = 0; k < count; k++)
        if (sources[k].function(NULL, NULL, 0, 0) != first + k) return WRONG_RESULT;
    return runs;
}

static pid_t launch(int first, int count) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (child) return child;
    (void)signal(SIGINT, SIG_DFL); /* a shell's background job inherits it ignored */
    alarm(HANGS_AFTER_SECONDS);
    _exit(load_and_run(first, count));
}

static int outcome_of(pid_t child) {
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    return WIFEXITED(outcome) ? WEXITSTATUS(outcome) : KILLED;
}

static int start(void) { return outcome_of(launch(1, 1)); }

static int count_matches(const char *folder, const char *pattern, rush_path *first) {
    glob_t found = {0};
    glob(rush_path_of("%s/%s", folder, pattern).text, 0, NULL, &found);
    int count = (int)found.gl_pathc;
    if (count && first) *first = rush_path_of("%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static rush_path only_entry(void) {
    rush_path path;
    assert_int_equal(count_matches(cache.text, "*", &path), 1);
    return path;
}

static struct stat about(const char *path) {
    struct stat found;
    assert_int_equal(stat(path, &found), 0);
    return found;
}

static void make_older(const char *path, time_t seconds) {
    struct timespec then = {time(NULL) - seconds, 0};
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

/* Makes CC a script that runs `commands` and then the real compiler. */
static void wrap_compiler(const char *commands) {
    rush_path script = rush_path_of("%s/my compiler", root.text);
    rush_path text = rush_path_of("#!/bin/sh\n%s\nexec cc \"$@\"\n", commands);
    assert_true(rush_write_file(script.text, "w", text.text, strlen(text.text)));
    assert_int_equal(chmod(script.text, S_IRWXU), 0);
    setenv("CC", script.text, 1);
}

static int make_folders(void **state) {
    (void)state;
    root = rush_path_of("/tmp/rushlight test-XXXXXX");
    if (!mkdtemp(root.text)) return -1;
    cache = rush_path_of("%s/it's a $(cache); -o x/kernels", root.text);
    temporary = rush_path_of("%s/temporary", root.text);
    setenv("RUSHLIGHT_CACHE_DIR", cache.text, 1);
    setenv("TMPDIR", temporary.text, 1);
    unsetenv("CC");
    unsetenv("RUSHLIGHT_ISA");
    return mkdir(temporary.text, S_IRWXU);
}

static int remove_entry(const char *path, const struct stat *entry, int kind, struct FTW *place) {
    (void)entry, (void)kind, (void)place;
    return remove(path);
}

static int remove_folders(void **state) {
    (void)state;
    return nftw(root.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void a_warm_start_runs_no_compiler(void **state) {
    (void)state;
    assert_int_equal(outcome_of(launch(1, 3)), 1);
    assert_int_equal(outcome_of(launch(1, 3)), 0);
    assert_int_equal(outcome_of(launch(2, 1)), 0);
    assert_int_equal(outcome_of(launch(2, 3)), 1);
    assert_int_equal(count_matches(cache.text, "*", NULL), 4);
}

static void assert_rebuilt_once(void) {
    assert_int_equal(start(), 1);
    assert_int_equal(start(), 0);
}

static void truncated_files_are_rebuilt(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    off_t size = about(only_entry().text).st_size;
    for (int k = 0; k < 3; k++) {
        assert_int_equal(truncate(only_entry().text, (off_t[]){0, size / 2, size - 1}[k]), 0);
        assert_rebuilt_once();
    }
}

static void altered_files_are_rebuilt(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    for (size_t third = 0; third <= 3; third++) {
        size_t size;
        char *bytes = rush_read_file(only_entry().text, &size);
        bytes[(size - 1) * third / 3] ^= 1;
        assert_true(rush_write_file(only_entry().text, "w", bytes, size));
        free(bytes);
        assert_rebuilt_once();
    }
}

static void another_kernels_file_is_not_run(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    rush_path entry = only_entry();
    assert_int_equal(unlink(entry.text), 0);
    assert_int_equal(outcome_of(launch(2, 1)), 1);
    assert_int_equal(rename(only_entry().text, entry.text), 0);
    assert_rebuilt_once();
}

static void a_pipe_in_place_of_a_file_does_not_block(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    rush_path entry = only_entry();
    assert_int_equal(unlink(entry.text), 0);
    assert_int_equal(mkfifo(entry.text, S_IRWXU), 0);
    assert_rebuilt_once();
}

static void a_cache_that_cannot_be_made_is_done_without(void **state) {
    (void)state;
    rush_path file = rush_path_of("%s/file", root.text);
    assert_true(rush_write_file(file.text, "w", "", 0));
    setenv("RUSHLIGHT_CACHE_DIR", rush_path_of("%s/cache", file.text).text, 1);
    assert_int_equal(start(), 1);
    assert_int_equal(count_matches(temporary.text, "*", NULL), 0);
}

static void a_read_only_cache_still_serves(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    uid_t user = geteuid();
    if (user == 0) { /* who may write anywhere */
        user = 65534;
        const rush_path owned[] = {only_entry(), cache, rush_path_of("%s/..", cache.text),
                                   temporary, root};
        for (int k = 0; k < RUSH_COUNT_OF(owned); k++)
            if (chown(owned[k].text, user, (gid_t)-1)) skip();
    }
    assert_int_equal(chmod(cache.text, S_IRUSR | S_IXUSR), 0);
    pid_t child = fork();
    if (!child) _exit(setuid(user) ? KILLED : 10 * load_and_run(1, 1) + load_and_run(2, 1));
    int runs = outcome_of(child);
    assert_int_equal(chmod(cache.text, S_IRWXU), 0);
    assert_int_equal(runs, 1);
    only_entry();
}

static bool write_setting(const char *file, const char *text) {
    return rush_write_file(file, "w", text, strlen(text));
}

/* Gives the calling process mounts of its own, for which it needs no privilege. */
static bool mount_small_disk(const char *folder, int kilobytes) {
    rush_path user = rush_path_of("%u %u 1", geteuid(), geteuid());
    rush_path group = rush_path_of("%u %u 1", getegid(), getegid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_setting("/proc/self/uid_map", user.text) &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/gid_map", group.text) &&
           mount("none", folder, "tmpfs", 0, rush_path_of("size=%dk,mode=700", kilobytes).text) ==
               0;
}

static int start_with_small_cache_disk(int kilobytes) {
    assert_true(rush_cache_open(cache.text));
    pid_t child = fork();
    if (!child) {
        if (!mount_small_disk(cache.text, kilobytes)) _exit(NOT_PERMITTED);
        int runs = load_and_run(1, 1);
        bool tidy = count_matches(cache.text, "*", NULL) == count_matches(cache.text, "*.so", NULL);
        _exit(tidy ? runs : LITTER);
    }
    int outcome = outcome_of(child);
    if (outcome == NOT_PERMITTED) skip();
    return outcome;
}

/* The disk fills up under the source, then under the compiler's output, and at last not at all. */
static void a_full_cache_disk_is_worked_around(void **state) {
    (void)state;
    bool failed_in_compiler = false;
    int runs = 0;
    for (int kilobytes = 8; !failed_in_compiler || runs != 1; kilobytes += 8) {
        assert_in_range(kilobytes, 0, 1024);
        runs = start_with_small_cache_disk(kilobytes);
        assert_in_range(runs, 1, 2);
        failed_in_compiler |= runs == 2;
        assert_int_equal(count_matches(temporary.text, "*", NULL), 0);
    }
}

static void assert_error_has(const char *words) {
    size_t size;
    char *message = rush_read_file(rush_path_of("%s/error", root.text).text, &size);
    assert_non_null(strstr(message, words));
    free(message);
}

static void assert_fails_with(const char *words) {
    assert_int_equal(start(), NO_COMPILER);
    assert_error_has(words);
    assert_int_equal(count_matches(cache.text, "*", NULL), 0);
}

static void a_disk_that_is_full_everywhere_is_explained(void **state) {
    (void)state;
    setenv("TMPDIR", cache.text, 1);
    assert_int_equal(start_with_small_cache_disk(4), NO_COMPILER);
    assert_error_has("No space left on device");
}

static void failures_of_the_compiler_are_explained(void **state) {
    (void)state;
    wrap_compiler("echo 'ld: error: No space left on device'; exit 1");
    assert_fails_with("No space left on device");
    wrap_compiler("exit 0");
    assert_fails_with("cannot load what the C compiler");
    setenv("CC", "no-such-compiler", 1);
    assert_fails_with("cannot run the C compiler 'no-such-compiler'");
}

static void a_crash_of_the_optimizer_is_worked_around(void **state) {
    (void)state;
    wrap_compiler("case \"$*\" in *' -O1 '*) ;; *) echo 'internal compiler error'; exit 1; esac");
    assert_rebuilt_once();
}

static void an_interrupted_compiler_is_not_run_again(void **state) {
    (void)state;
    wrap_compiler("echo >> \"$TMPDIR/runs\"; kill -INT $$");
    assert_int_equal(start(), NO_COMPILER);
    assert_int_equal(about(rush_path_of("%s/runs", temporary.text).text).st_size, 1);
}

static void a_killed_writer_leaves_nothing_for_long(void **state) {
    (void)state;
    wrap_compiler("[ -z \"$KILL_WRITER\" ] || { cc \"$@\"; kill -KILL $PPID; exit; }");
    setenv("KILL_WRITER", "1", 1);
    int outcome = start();
    unsetenv("KILL_WRITER");
    assert_int_equal(outcome, KILLED);
    rush_path workshop = only_entry();
    assert_rebuilt_once();
    assert_int_equal(access(workshop.text, F_OK), 0); /* its owner might still be at work */
    make_older(workshop.text, DAY);
    assert_int_equal(outcome_of(launch(2, 1)), 1);
    assert_int_not_equal(access(workshop.text, F_OK), 0);
}

static void eight_processes_fill_it_at_once(void **state) {
    (void)state;
    pid_t children[8];
    for (int k = 0; k < 8; k++) children[k] = launch(k / 2, 4);
    for (int k = 0; k < 8; k++) assert_true(outcome_of(children[k]) <= 1);
    assert_int_equal(outcome_of(launch(0, 7)), 0);
    assert_int_equal(count_matches(cache.text, "*", NULL), 7);
}

static void another_compiler_gets_its_own_kernels(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    wrap_compiler("");
    assert_rebuilt_once();
    wrap_compiler("# a newer version");
    assert_rebuilt_once();
}

static void another_cpu_gets_its_own_kernels(void **state) {
    (void)state;
    pid_t child = fork(); /* a process chooses its instruction set once */
    if (!child) _exit(rush_current_isa());
    if (outcome_of(child) == RUSH_ISA_BASELINE) skip();
    assert_int_equal(start(), 1);
    setenv("RUSHLIGHT_ISA", "baseline", 1);
    assert_rebuilt_once();
}

static void it_is_private_under_any_umask(void **state) {
    (void)state;
    mode_t old = umask(0);
    int runs = start();
    umask(old);
    assert_int_equal(runs, 1);
    assert_int_equal(about(cache.text).st_mode & (S_IRWXG | S_IRWXO), 0);
    assert_int_equal(about(only_entry().text).st_mode & (S_IRWXG | S_IRWXO), 0);
}

static void what_others_can_write_is_not_loaded(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    assert_int_equal(chmod(only_entry().text, S_IRWXU | S_IWOTH), 0);
    assert_rebuilt_once();
    for (int k = 0; k < 2; k++) {
        assert_int_equal(chmod(cache.text, S_IRWXU | (k ? S_IRWXG : S_IRWXO)), 0);
        assert_int_equal(start(), 1);
    }
    assert_int_equal(outcome_of(launch(2, 1)), 1);
    only_entry();
}

static void the_cap_drops_the_least_recently_used(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    rush_path reused = only_entry();
    assert_int_equal(outcome_of(launch(2, 1)), 1);
    rush_path aside = rush_path_of("%s/aside", root.text);
    assert_int_equal(rename(reused.text, aside.text), 0);
    make_older(aside.text, 3 * DAY);
    make_older(only_entry().text, 2 * DAY);
    assert_int_equal(rename(aside.text, reused.text), 0);
    assert_int_equal(start(), 0);
    rush_cache_trim(cache.text, about(reused.text).st_size * 3 / 2);
    assert_string_equal(only_entry().text, reused.text);
}

static void the_cap_spares_the_users_own_files(void **state) {
    (void)state;
    assert_int_equal(start(), 1);
    rush_path own = rush_path_of("%s/rush_hour.so", cache.text);
    assert_true(rush_write_file(own.text, "w", "mine", 4));
    rush_cache_trim(cache.text, 0);
    assert_string_equal(only_entry().text, own.text);
}

#define IN_NEW_FOLDERS(test) UNIT_TEST_WITH(test, make_folders, remove_folders)

int main(void) {
    const unit_test tests[] = {
        IN_NEW_FOLDERS(a_warm_start_runs_no_compiler),
        IN_NEW_FOLDERS(truncated_files_are_rebuilt),
        IN_NEW_FOLDERS(altered_files_are_rebuilt),
        IN_NEW_FOLDERS(another_kernels_file_is_not_run),
        IN_NEW_FOLDERS(a_pipe_in_place_of_a_file_does_not_block),
        IN_NEW_FOLDERS(a_cache_that_cannot_be_made_is_done_without),
        IN_NEW_FOLDERS(a_read_only_cache_still_serves),
        IN_NEW_FOLDERS(a_full_cache_disk_is_worked_around),
        IN_NEW_FOLDERS(a_disk_that_is_full_everywhere_is_explained),
        IN_NEW_FOLDERS(failures_of_the_compiler_are_explained),
        IN_NEW_FOLDERS(a_crash_of_the_optimizer_is_worked_around),
        IN_NEW_FOLDERS(an_interrupted_compiler_is_not_run_again),
        IN_NEW_FOLDERS(a_killed_writer_leaves_nothing_for_long),
        IN_NEW_FOLDERS(eight_processes_fill_it_at_once),
        IN_NEW_FOLDERS(another_compiler_gets_its_own_kernels),
        IN_NEW_FOLDERS(another_cpu_gets_its_own_kernels),
        IN_NEW_FOLDERS(it_is_private_under_any_umask),
        IN_NEW_FOLDERS(what_others_can_write_is_not_loaded),
        IN_NEW_FOLDERS(the_cap_drops_the_least_recently_used),
        IN_NEW_FOLDERS(the_cap_spares_the_users_own_files),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
