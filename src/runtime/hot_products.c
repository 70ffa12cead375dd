/* Choosing how to take a small product costs as much as taking it, so a hot function chooses once.
 */
#include "kernels/product.h"
#include "runtime/hot.h"

_Static_assert(sizeof(rush_chosen_product) <= sizeof(rush_product_memo), "a memo holds a choice");

static char *start_of(const rush_frame *frame, const rush_place *place) {
    return frame->cells[place->cell].data + rush_value(place->window->offset, frame->values).i *
                                                rush_dtype_size(place->window->dtype);
}

static rush_status choose_and_multiply(const rush_frame *frame, const rush_step *step,
                                       rush_chosen_product *chosen) {
    rush_array inputs[step->node->input_count], result;
    for (int k = 0; k < step->node->input_count; k++)
        rush_place_array(frame, &step->inputs[k], &inputs[k]);
    rush_place_array(frame, &step->result, &result);
    return rush_call_routine(
        frame, step->node,
        &(rush_routine_call){
            .inputs = inputs, .result = &result, .choice = step->choice, .chosen = chosen});
}

bool rush_hot_multiply(rush_hot_state *state, int block, int number, rush_product_memo *memo) {
    rush_hot_run *run = (rush_hot_run *)state;
    const rush_step *step = &run->function->blocks.items[block]->plan->steps.items[number];
    rush_chosen_product *chosen = (rush_chosen_product *)memo;
    if (chosen->method) {
        chosen->product.a.data = start_of(run->frame, &step->inputs[chosen->left]);
        chosen->product.b.data = start_of(run->frame, &step->inputs[chosen->right]);
        chosen->product.c.data = start_of(run->frame, &step->result);
    }
    const rush_status status = !chosen->method ? choose_and_multiply(run->frame, step, chosen)
                               : chosen->method(&chosen->product) ? RUSH_OK
                                                                  : RUSH_NO_MEMORY;
    if (status != RUSH_OK) run->failure = status;
    return status == RUSH_OK;
}
