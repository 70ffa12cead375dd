#include "standalone/generators.h"

#include <string.h>

#include "kernels/python_seed.h"
#include "support/text.h"

/* A Python generator has only the first. The normal values are kept as the bits of an f64. */
enum { NEXT = RUSH_MT_WORDS, LEFT, SEED, HAS_FLOAT, FLOAT_NORMAL, HAS_DOUBLE, DOUBLE_NORMAL };

rush_stored_generator rush_store_generator(const rush_content *generator) {
    rush_stored_generator stored = {{0}};
    int64_t *numbers = stored.numbers;
    if (generator->holds == RUSH_HOLDS_PYTHON_GENERATOR) {
        const rush_python_generator *python = (const void *)generator->array.data;
        for (int i = 0; i < RUSH_MT_WORDS; i++) numbers[i] = python->words[i];
        numbers[NEXT] = python->index;
        return stored;
    }
    const rush_torch_generator *torch = (const void *)generator->array.data;
    for (int i = 0; i < RUSH_MT_WORDS; i++) numbers[i] = torch->engine.words[i];
    numbers[NEXT] = torch->engine.next;
    numbers[LEFT] = torch->engine.left;
    numbers[SEED] = (int64_t)torch->engine.seed;
    numbers[HAS_FLOAT] = torch->float_normal.present;
    numbers[HAS_DOUBLE] = torch->double_normal.present;
    if (numbers[HAS_FLOAT]) numbers[FLOAT_NORMAL] = (rush_number){.f = torch->float_normal.value}.i;
    if (numbers[HAS_DOUBLE])
        numbers[DOUBLE_NORMAL] = (rush_number){.f = torch->double_normal.value}.i;
    return stored;
}

/* Any numbers are safe, since each draw keeps the position within the words. */
void rush_restore_generator(const rush_content *generator, const rush_stored_generator *stored) {
    const int64_t *numbers = stored->numbers;
    if (generator->holds == RUSH_HOLDS_PYTHON_GENERATOR) {
        rush_python_generator *python = (void *)generator->array.data;
        for (int i = 0; i < RUSH_MT_WORDS; i++) python->words[i] = (uint32_t)numbers[i];
        python->index = (int)numbers[NEXT];
        return;
    }
    rush_torch_generator *torch = (void *)generator->array.data;
    *torch = (rush_torch_generator){
        {(uint64_t)numbers[SEED], (int32_t)numbers[LEFT], true, (uint32_t)numbers[NEXT], {0}},
        {(float)(rush_number){.i = numbers[FLOAT_NORMAL]}.f, numbers[HAS_FLOAT] != 0},
        {(rush_number){.i = numbers[DOUBLE_NORMAL]}.f, numbers[HAS_DOUBLE] != 0}};
    for (int i = 0; i < RUSH_MT_WORDS; i++) torch->engine.words[i] = (uint32_t)numbers[i];
}

rush_standalone_status rush_standalone_seed(rush_standalone *instance, const char *name,
                                            uint64_t seed, rush_error *error) {
    const rush_interface *interface = instance->interface;
    bool found = !name;
    for (int k = rush_first_state(interface); k < interface->fields.count; k++) {
        const rush_content *content = &instance->contents[k];
        if (!rush_holds_generator(content->holds) ||
            (name && strcmp(name, interface->fields.items[k].name) != 0))
            continue;
        found = true;
        if (content->holds == RUSH_HOLDS_PYTHON_GENERATOR)
            rush_python_generator_seed((void *)content->array.data, seed);
        else
            rush_torch_generator_seed((void *)content->array.data, seed);
        for (int other = 0; other < interface->fields.count; other++) {
            if (interface->fields.items[other].cleared_by != k + 1) continue;
            instance->contents[other].holds = RUSH_HOLDS_MARK;
            instance->contents[other].text = RUSH_NONE_MARK;
        }
    }
    if (found) return RUSH_STANDALONE_OK;
    return RUSH_STANDALONE_FAIL(error, BAD_ARGUMENT, "%s has no generator named '%.200s'",
                                interface->name, name);
}
