/* What draws cost, for sharing them among threads. The stream is serial, so each worker first
 * twists its own copy past all the values before its share. */
#ifndef RUSH_KERNELS_DRAW_PRICE_H
#define RUSH_KERNELS_DRAW_PRICE_H

#include <math.h>

/* Nanoseconds to make one value, and fewer to skip its words. */
typedef struct {
    double value, skip;
} rush_draw_price;

#define RUSH_PRICE_OF_WORD ((rush_draw_price){0.2, 0.08})
#define RUSH_PRICE_OF_PAIR ((rush_draw_price){0.4, 0.16})
#define RUSH_PRICE_OF_INTEGER ((rush_draw_price){0.4, 0.08})
#define RUSH_PRICE_OF_NORMAL ((rush_draw_price){0.45, 0.08})
#define RUSH_PRICE_OF_DIVISION ((rush_draw_price){1.7, 0.16})
#define RUSH_PRICE_OF_LIBM ((rush_draw_price){12, 0.16})

/* The fraction of the values that go to earlier workers. Shares shrink, so that all end together.
 */
static inline double rush_drawn_before(rush_draw_price price, int worker, int workers) {
    double ratio = 1 - price.skip / price.value;
    return (1 - pow(ratio, worker)) / (1 - pow(ratio, workers));
}

#endif
