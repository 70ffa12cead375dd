#include "codegen/arguments.h"

#include <inttypes.h>
#include <stdio.h>

token rush_c_literal(int64_t value) {
    token made;
    if (value == INT64_MIN) return (token){"(-0x7fffffffffffffff - 1)"};
    (void)snprintf(made.text, sizeof made.text, "%" PRId64, value);
    return made;
}

token rush_number_argument(rush_arena *arena, rush_expr_list *numbers, const rush_expr *number) {
    int place = 0;
    while (place < numbers->count && numbers->items[place] != number) place++;
    if (place == numbers->count) RUSH_PUSH(arena, *numbers, number);
    token made;
    (void)snprintf(made.text, sizeof made.text, "s%d", place);
    return made;
}

int rush_pointer_argument(rush_arena *arena, rush_accesses *pointers,
                          const rush_statement *access) {
    for (int k = 0; k < pointers->count; k++) {
        const rush_statement *known = pointers->items[k];
        if (known->memory == access->memory && known->offset == access->offset &&
            known->dtype == access->dtype)
            return k;
    }
    RUSH_PUSH(arena, *pointers, access);
    return pointers->count - 1;
}
