/* Changing bytes seldom gets past the parser, so most changes here are to whole tokens and lines.
 */
#include "graph_target.h"
#include "text/tokens.h"

enum { MOST_TOKENS = 4096 };

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t most);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    try_graph(bytes, size);
    return 0;
}

static int pick(uint64_t *state, int count) {
    *state = rush_hash(*state, 1);
    return (int)(*state % (uint64_t)count);
}

static bool is_like(rush_token token, const char *word) {
    return (size_t)token.length == strlen(word) && memcmp(token.text, word, strlen(word)) == 0;
}

/* Another word of the same sort, or NULL if the text's own tokens are to give one. */
static const char *word_for(rush_token token, uint64_t *state) {
    static const char *const integers[] = {"0",
                                           "1",
                                           "2",
                                           "3",
                                           "4",
                                           "-1",
                                           "16",
                                           "17",
                                           "65",
                                           "2147483647",
                                           "4294967296",
                                           "281474976710656",
                                           "9223372036854775807",
                                           "-9223372036854775808",
                                           "n",
                                           "(n - 1)",
                                           "(n // 2)",
                                           "n * n",
                                           "i0",
                                           "i1",
                                           "s0",
                                           "s1"};
    if (pick(state, 4) == 0) return NULL;
    if (token.kind == RUSH_TOKEN_INTEGER) return integers[pick(state, RUSH_COUNT_OF(integers))];
    for (rush_op op = 0; op < RUSH_OP_COUNT; op++)
        if (is_like(token, rush_ops[op].name)) return rush_ops[pick(state, RUSH_OP_COUNT)].name;
    for (rush_dtype dtype = 0; dtype < RUSH_DTYPE_COUNT; dtype++)
        if (is_like(token, rush_dtype_name(dtype)))
            return rush_dtype_name((rush_dtype)pick(state, RUSH_DTYPE_COUNT));
    return NULL;
}

static int line_start(const rush_token *tokens, int at) {
    while (at && tokens[at - 1].kind != RUSH_TOKEN_BREAK) at--;
    return at;
}

static int line_length(const rush_token *first) { return (int)strcspn(first->text, "\n"); }

static void put_changed(rush_writer *out, const char *text, const rush_token *tokens, int count,
                        uint64_t *state) {
    int way = pick(state, 10), at = pick(state, count), other = pick(state, count);
    if (way < 3) {
        const rush_token *line = &tokens[line_start(tokens, at)],
                         *added = &tokens[line_start(tokens, other)];
        rush_put(out, "%.*s", (int)(line->text - text), text);
        if (way > 0) rush_put_line(out, "%.*s", line_length(added), added->text);
        rush_put(out, "%s", line->text + (way < 2 ? line_length(line) : 0));
        return;
    }
    for (int tries = 0; tries < count && tokens[other].kind != tokens[at].kind; tries++)
        other = pick(state, count);
    const char *word = word_for(tokens[at], state);
    rush_token new = word ? (rush_token){.text = word, .length = (int)strlen(word)} : tokens[other];
    /* To change a dtype or a size everywhere keeps a graph consistent. */
    for (int k = 0; k < count; k++) {
        bool alike = tokens[k].length == tokens[at].length &&
                     memcmp(tokens[k].text, tokens[at].text, (size_t)tokens[k].length) == 0;
        if (k != at && !(way >= 7 && alike)) continue;
        rush_put(out, "%.*s%.*s", (int)(tokens[k].text - text), text, new.length, new.text);
        text = tokens[k].text + tokens[k].length;
    }
    rush_put(out, "%s", text);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned seed) {
    static rush_token tokens[MOST_TOKENS];
    uint64_t state = seed;
    char *text = memcpy(rush_allocate(size + 1), bytes, size);
    rush_tokens source = rush_tokens_of(text, size);
    int count = 0;
    for (; count < MOST_TOKENS; count++) {
        tokens[count] = rush_next_token(&source);
        if (tokens[count].kind == RUSH_TOKEN_END || tokens[count].kind == RUSH_TOKEN_BAD) break;
    }
    rush_writer out = {0};
    if (count && pick(&state, 5)) put_changed(&out, text, tokens, count, &state);
    bool changed = out.length && out.length <= most;
    if (changed) memcpy(bytes, out.text, out.length);
    free(out.text);
    free(text);
    return changed ? out.length : LLVMFuzzerMutate(bytes, size, most);
}
