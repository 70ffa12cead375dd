/* Cuts the text form into tokens. A line break is a token, except inside brackets. */
#ifndef RUSH_TEXT_TOKENS_H
#define RUSH_TEXT_TOKENS_H

#include "rushlight.h"

typedef enum {
    RUSH_TOKEN_END,
    RUSH_TOKEN_BREAK,
    RUSH_TOKEN_NAME,
    RUSH_TOKEN_VALUE, /* % and a name */
    RUSH_TOKEN_STRING,
    RUSH_TOKEN_INTEGER,
    RUSH_TOKEN_HEXADECIMAL,
    RUSH_TOKEN_REAL,
    RUSH_TOKEN_SIGN,
    RUSH_TOKEN_BAD,
} rush_token_kind;

typedef struct {
    rush_token_kind kind;
    const char *text; /* for a bad token, the cause */
    int length;
    int line, column; /* from 1; columns count characters */
    int open_line;    /* where the outermost bracket around it opens, or 0 */
} rush_token;

typedef struct {
    const char *at, *end;
    int line, column;
    int brackets, open_line;
} rush_tokens;

/* `text[size]` is a NUL. */
rush_tokens rush_tokens_of(const char *text, size_t size);
rush_token rush_next_token(rush_tokens *tokens);

#endif
