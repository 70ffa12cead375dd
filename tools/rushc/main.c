/* rushc: the compiler for text graphs. docs/rushc.md is its manual. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/host.h"
#include "ir/literals.h"
#include "rushc.h"
#include "support/files.h"

enum { EXIT_USAGE = 2, MOST_THREADS = 1024 };

static const char USAGE[] =
    "usage: rushc COMMAND [OPTION]... FILE\n"
    "\n"
    "FILE is a graph in the .rush format, or - for standard input.\n"
    "\n"
    "  print    write the graph with everything spelled out\n"
    "  check    check the graph, and say what it holds\n"
    "  opt      write the graph after each pass\n"
    "             --pass simplify|schedule|codegen   after that one alone\n"
    "  emit     write the graph as a C program that stands alone, or as CUDA kernels\n"
    "             --target c|cuda   (c)\n"
    "             --name NAME       the prefix of the C functions (graph)\n"
    "             --header FILE     write NAME.h there, and not into the source\n"
    "  run      run the graph, and write its results and the inputs that it stores\n"
    "  bench    time the graph; inputs that are not given are made up\n"
    "             -i, --input FILE       tensors and numbers by name, as safetensors; may be "
    "repeated\n"
    "             -s, --set NAME=VALUE   a number; may be repeated\n"
    "             --seed N               of every generator (0)\n"
    "             --calls N              how many runs to make, one after another\n"
    "             --threads N            (1)\n"
    "             --backend native|reference\n"
    "             --most-jumps N         end a run that jumps more often\n"
    "\n"
    "  -o, --output FILE   write there and not to standard output; run then writes safetensors\n"
    "  -h, --help, --version\n";

bool read_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && !*end && !errno;
}

rush_status replace_file(const char *path, const void *bytes, size_t size, rush_error *error) {
    struct stat about;
    bool is_special = lstat(path, &about) == 0 && !S_ISREG(about.st_mode);
    rush_path draft = rush_path_of("%s.%d.part", path, getpid());
    if (is_special
            ? rush_write_file(path, "wbe", bytes, size)
            : rush_write_file(draft.text, "wbxe", bytes, size) && rename(draft.text, path) == 0)
        return RUSH_OK;
    rush_fail(error, RUSH_BAD_CALL, "cannot write %s: %s", rush_path_tail(path), strerror(errno));
    if (!is_special) (void)remove(draft.text);
    return RUSH_BAD_CALL;
}

static rush_status print_command(const request *asked, rush_module *module, rush_writer *out,
                                 rush_error *error) {
    (void)asked, (void)error;
    rush_print_graph(out, &module->graph, &module->annotations.names);
    return RUSH_OK;
}

static void put_count(rush_writer *out, const char *before, int count, const char *thing) {
    rush_put(out, "%s%d %s%s", before, count, thing, count == 1 ? "" : "s");
}

static rush_status check_command(const request *asked, rush_module *module, rush_writer *out,
                                 rush_error *error) {
    (void)asked, (void)error;
    int blocks = 0, calls = 0;
    for (const rush_block *block = &module->graph.root; (block = rush_block_next(block));
         blocks++) {
        RUSH_EACH (node, block->nodes) calls += (*node)->host != NULL;
    }
    put_count(out, "ok: ", module->graph.inputs.count, "input");
    put_count(out, ", ", blocks, "block");
    put_count(out, ", ", module->graph.node_count, "node");
    put_count(out, ", ", calls, "host call");
    rush_put(out, "\n");
    return RUSH_OK;
}

static const struct option OPTIONS[] = {{"output", required_argument, NULL, 'o'},
                                        {"input", required_argument, NULL, 'i'},
                                        {"set", required_argument, NULL, 's'},
                                        {"seed", required_argument, NULL, 'S'},
                                        {"calls", required_argument, NULL, 'C'},
                                        {"threads", required_argument, NULL, 'T'},
                                        {"backend", required_argument, NULL, 'B'},
                                        {"most-jumps", required_argument, NULL, 'J'},
                                        {"pass", required_argument, NULL, 'P'},
                                        {"target", required_argument, NULL, 'L'},
                                        {"name", required_argument, NULL, 'N'},
                                        {"header", required_argument, NULL, 'H'},
                                        {"help", no_argument, NULL, 'h'},
                                        {"version", no_argument, NULL, 'V'},
                                        {0}};

typedef struct {
    const char *name;
    command *run;
    const char *options; /* the letters of those that it takes */
} command_row;

static const command_row COMMANDS[] = {
    {"print", print_command, "o"},    {"check", check_command, "o"},
    {"opt", opt_command, "oP"},       {"emit", emit_command, "oLNH"},
    {"run", run_command, "oisSCTBJ"}, {"bench", bench_command, "oisSCTBJ"}};

static _Noreturn void misuse(const char *before, const char *word, const char *after) {
    (void)fprintf(stderr, "rushc: %s%s%s\nTry 'rushc --help'.\n", before, word, after);
    exit(EXIT_USAGE);
}

static const char *option_name(int letter) {
    const struct option *option = OPTIONS;
    while (option->val != letter) option++;
    return option->name;
}

static int64_t count_in(int letter, int64_t most) {
    int64_t count;
    if (!read_integer(optarg, &count) || count < 1 || count > most)
        misuse("--", option_name(letter),
               most == MOST_THREADS ? " takes an integer from 1 to 1024"
                                    : " takes a positive integer");
    return count;
}

static uint64_t seed_in(const char *text) {
    char *end;
    errno = 0;
    uint64_t seed = strtoull(text, &end, 10);
    if (!rush_is_digit(*text) || *end || errno)
        misuse("--seed takes an integer from 0 to 2^64 - 1, not '", text, "'");
    return seed;
}

static void take_option(request *asked, int letter) {
    switch (letter) {
    case 'o': asked->output = optarg; break;
    case 'i': RUSH_PUSH(&asked->arena, asked->inputs, optarg); break;
    case 's': RUSH_PUSH(&asked->arena, asked->settings, optarg); break;
    case 'S': asked->seed = seed_in(optarg); break;
    case 'C': asked->calls = count_in(letter, INT32_MAX); break;
    case 'T': asked->threads = (int)count_in(letter, MOST_THREADS); break;
    case 'J': asked->options.most_jumps = count_in(letter, INT64_MAX); break;
    case 'P': asked->pass = optarg; break;
    case 'L': asked->target = optarg; break;
    case 'N': asked->name = optarg; break;
    case 'H': asked->header = optarg; break;
    case 'B':
        asked->options.interpret = strcmp(optarg, "reference") == 0;
        if (!asked->options.interpret && strcmp(optarg, "native") != 0)
            misuse("--backend is native or reference, not '", optarg, "'");
        break;
    case 'h':
    case 'V': exit(fputs(letter == 'h' ? USAGE : "rushc " RUSH_VERSION "\n", stdout) == EOF);
    default: misuse("the options are not understood", "", "");
    }
}

static const command_row *read_request(int count, char **words, request *asked) {
    bool given[CHAR_MAX + 1] = {0};
    for (int letter; (letter = getopt_long(count, words, "o:i:s:h", OPTIONS, NULL)) != -1;
         given[letter] = true)
        take_option(asked, letter);
    if (optind == count) misuse("a command is missing", "", "");
    const command_row *row = COMMANDS;
    while (strcmp(row->name, words[optind]) != 0)
        if (++row == COMMANDS + RUSH_COUNT_OF(COMMANDS))
            misuse("there is no command '", words[optind], "'");
    if (count - optind != 2) misuse("", row->name, " takes one FILE");
    for (const struct option *option = OPTIONS; option->name; option++)
        if (given[option->val] && !strchr(row->options, option->val))
            misuse("this command has no option --", option->name, "");
    asked->graph = strcmp(words[optind + 1], "-") == 0 ? "/dev/stdin" : words[optind + 1];
    return row;
}

int main(int count, char **words) {
    request asked = {.threads = 1};
    const command_row *row = read_request(count, words, &asked);
    rush_module *module;
    rush_writer out = {0};
    rush_error error;
    rush_status status = rush_module_read(asked.graph, &module, &error);
    if (status == RUSH_OK) status = row->run(&asked, module, &out, &error);
    if (status == RUSH_OK && out.length && asked.output)
        status = replace_file(asked.output, out.text, out.length, &error);
    else if (status == RUSH_OK && out.length && (fputs(out.text, stdout) == EOF || fflush(stdout)))
        status = rush_fail(&error, RUSH_BAD_CALL, "cannot write the output: %s", strerror(errno));
    if (status != RUSH_OK)
        (void)fprintf(stderr, "%s%s\n", status == RUSH_BAD_GRAPH ? "" : "rushc: ", error.message);
    free(out.text);
    rush_module_free(module);
    rush_arena_free(&asked.arena);
    return status == RUSH_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
