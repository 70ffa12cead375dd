#include "text/tokens.h"

#include <string.h>

#include "ir/literals.h"

static bool begins_with(const char *text, const char *start) {
    return *text == *start && strncmp(text, start, strlen(start)) == 0;
}

rush_tokens rush_tokens_of(const char *text, size_t size) {
    return (rush_tokens){
        text + (begins_with(text, "\xEF\xBB\xBF") ? 3 : 0), text + size, 1, 1, 0, 0};
}

static void move_to(rush_tokens *tokens, const char *place) {
    for (; tokens->at < place; tokens->at++) tokens->column += (*tokens->at & 0xC0) != 0x80;
}

static bool is_break(char c) { return c == '\n' || c == '\r'; }

static void pass_break(rush_tokens *tokens) {
    tokens->at += begins_with(tokens->at, "\r\n") ? 2 : 1;
    tokens->line++;
    tokens->column = 1;
}

static void pass_blanks(rush_tokens *tokens) {
    for (;;) {
        move_to(tokens, tokens->at + strspn(tokens->at, " \t"));
        if (*tokens->at == '#') move_to(tokens, tokens->at + strcspn(tokens->at, "\r\n"));
        if (begins_with(tokens->at, "\xC2\xA0")) /* the no-break space of pasted text */
            move_to(tokens, tokens->at + 2);
        else if (tokens->brackets && is_break(*tokens->at))
            pass_break(tokens);
        else
            return;
    }
}

static const char *bad(rush_token *token, const char *cause) {
    token->kind = RUSH_TOKEN_BAD;
    token->text = cause;
    return NULL;
}

static const char *end_of_name(const char *at) {
    while (rush_continues_name(*at)) at++;
    return at;
}

static const char *end_of_number(const char *at, rush_token *token) {
    static const char DIGITS[] = "0123456789";
    token->kind = RUSH_TOKEN_INTEGER;
    size_t hexadecimal = begins_with(at, "0x") ? strspn(at + 2, "0123456789abcdefABCDEF") : 0;
    if (hexadecimal) token->kind = RUSH_TOKEN_HEXADECIMAL;
    at += hexadecimal ? 2 + hexadecimal : strspn(at, DIGITS);
    if (!hexadecimal && *at == '.') {
        token->kind = RUSH_TOKEN_REAL;
        at += 1 + strspn(at + 1, DIGITS);
    }
    if (*at == 'e' || *at == 'E') {
        const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
        token->kind = RUSH_TOKEN_REAL;
        if (rush_is_digit(*exponent)) at = exponent + strspn(exponent, DIGITS);
    }
    return rush_continues_name(*at) ? bad(token, "this is neither a number nor a name") : at;
}

static const char *end_of_string(const char *at, rush_token *token) {
    token->kind = RUSH_TOKEN_STRING;
    for (at++; *at != '"'; at++) {
        if (*at == '\\') at++;
        if (!*at || is_break(*at)) return bad(token, "this string has no closing quote");
        if ((unsigned char)*at < ' ')
            return bad(token, "write a control character in a string as \\xNN");
    }
    return at + 1;
}

static const char *end_of_sign(rush_tokens *tokens, rush_token *token) {
    const char *at = tokens->at;
    token->kind = RUSH_TOKEN_SIGN;
    if (begins_with(at, "\xFF\xFE") || begins_with(at, "\xFE\xFF"))
        return bad(token, "this is UTF-16; save the graph as UTF-8");
    if (!*at) return bad(token, "a NUL byte, so this is not UTF-8 text");
    if (begins_with(at, "//") || (strchr("=!<>", *at) && at[1] == '=')) return at + 2;
    if (!strchr("()[],:=+-*/%<>?@", *at))
        return bad(token, "this character may stand only in a string or a comment");
    if (!tokens->brackets) tokens->open_line = tokens->line;
    if (strchr("([", *at)) tokens->brackets++;
    if (strchr(")]", *at) && tokens->brackets) tokens->brackets--;
    return at + 1;
}

rush_token rush_next_token(rush_tokens *tokens) {
    pass_blanks(tokens);
    const char *at = tokens->at, *end;
    rush_token token = {RUSH_TOKEN_END,
                        at,
                        0,
                        tokens->line,
                        tokens->column,
                        tokens->brackets ? tokens->open_line : 0};
    if (at == tokens->end) return token;
    if (is_break(*at)) {
        token.kind = RUSH_TOKEN_BREAK;
        pass_break(tokens);
        return token;
    }
    if (rush_begins_name(*at) || (*at == '%' && rush_continues_name(at[1]))) {
        token.kind = *at == '%' ? RUSH_TOKEN_VALUE : RUSH_TOKEN_NAME;
        end = end_of_name(at + 1);
    } else if (rush_is_digit(*at) || (*at == '.' && rush_is_digit(at[1]))) {
        end = end_of_number(at, &token);
    } else {
        end = *at == '"' ? end_of_string(at, &token) : end_of_sign(tokens, &token);
    }
    if (!end) return token;
    token.length = (int)(end - at);
    move_to(tokens, end);
    return token;
}
