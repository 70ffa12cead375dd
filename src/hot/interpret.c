/* The reference interpreter serves for integers. It would not do for floats: it computes f32 in
 * f64, which changes a signalling NaN and a flushed subnormal, and it has libm's functions. */
#include "hot/interpret.h"

#include <string.h>
#include <tgmath.h>

#include "kernels/elementary.h"
#include "reference/scalar.h"

/* An f32 lies in the low half of `i`. */
typedef union {
    int64_t i;
    double f64;
    float f32;
} scalar;

#define DEFINE_APPLY(T, real)                                                                      \
    static scalar apply_to_##T(rush_op op, real a, real b, real c) {                               \
        switch (op) {                                                                              \
        case RUSH_OP_NEG: return (scalar){.T = -a};                                                \
        case RUSH_OP_ABS: return (scalar){.T = fabs(a)};                                           \
        case RUSH_OP_FLOOR: return (scalar){.T = floor(a)};                                        \
        case RUSH_OP_CEIL: return (scalar){.T = ceil(a)};                                          \
        case RUSH_OP_TRUNC: return (scalar){.T = trunc(a)};                                        \
        case RUSH_OP_ROUND: return (scalar){.T = rint(a)};                                         \
        case RUSH_OP_SQRT: return (scalar){.T = sqrt(a)};                                          \
        case RUSH_OP_ADD: return (scalar){.T = a + b};                                             \
        case RUSH_OP_SUB: return (scalar){.T = a - b};                                             \
        case RUSH_OP_MUL: return (scalar){.T = a * b};                                             \
        case RUSH_OP_DIV: return (scalar){.T = a / b};                                             \
        case RUSH_OP_MAX: return isnan(b) ? (scalar){-1} : (scalar){.T = b > a ? b : a};           \
        case RUSH_OP_MIN: return isnan(b) ? (scalar){-1} : (scalar){.T = b < a ? b : a};           \
        case RUSH_OP_COPYSIGN: return (scalar){.T = copysign(a, b)};                               \
        case RUSH_OP_FMA: return (scalar){.T = fma(a, b, c)};                                      \
        case RUSH_OP_EQ: return (scalar){a == b};                                                  \
        case RUSH_OP_NE: return (scalar){a != b};                                                  \
        case RUSH_OP_LT: return (scalar){a < b};                                                   \
        case RUSH_OP_LE: return (scalar){a <= b};                                                  \
        default: break;                                                                            \
        }                                                                                          \
        void (*function)(void) =                                                                   \
            RUSH_FOR_THIS_CPU(rush_elementary)->functions[op][sizeof a == sizeof(double)];         \
        return (scalar){.T = rush_ops[op].inputs == 1 ? ((real (*)(real))function)(a)              \
                                                      : ((real (*)(real, real))function)(a, b)};   \
    }

DEFINE_APPLY(f32, float)
DEFINE_APPLY(f64, double)

static scalar cast(rush_number value, rush_dtype from, rush_dtype to) {
    if (to == RUSH_F32)
        return (scalar){.f32 = rush_is_floating(from) ? (float)value.f : (float)value.i};
    return (scalar){rush_element_cast(value, from, to).i};
}

static scalar read_element(const char *place, rush_dtype dtype) {
    return (scalar){rush_element_read(place, dtype == RUSH_F32 ? RUSH_I32 : dtype).i};
}

static scalar apply(const rush_scalar_statement *statement, rush_dtype operand, scalar a, scalar b,
                    scalar c) {
    switch (statement->op) {
    case RUSH_OP_COPY: return a;
    case RUSH_OP_SELECT: return a.i ? b : c;
    case RUSH_OP_BITCAST: return read_element((const char *)&a, statement->dtype);
    case RUSH_OP_CAST:
        return cast(operand == RUSH_F32 ? (rush_number){.f = a.f32} : (rush_number){a.i}, operand,
                    statement->dtype);
    default: break;
    }
    if (operand == RUSH_F32) return apply_to_f32(statement->op, a.f32, b.f32, c.f32);
    if (operand == RUSH_F64) return apply_to_f64(statement->op, a.f64, b.f64, c.f64);
    const rush_number inputs[] = {{a.i}, {b.i}, {c.i}};
    return (scalar){rush_element_apply(statement->op, operand, statement->dtype, inputs).i};
}

static char *address_of(const rush_frame *frame, const rush_scalar_statement *access,
                        int64_t index) {
    return frame->cells[access->cell].data + rush_value(access->number, frame->values).i +
           (access->element + index) * rush_dtype_size(access->dtype);
}

static bool interpret(const rush_frame *frame, const rush_scalar_code *code) {
    scalar values[code->count];
    values[0].i = 0; /* for the arguments that a statement lacks */
    bool holds = true;
    for (int k = 0; k < code->count; k++) {
        const rush_scalar_statement *statement = &code->items[k];
        const int16_t *args = statement->args;
        const scalar first = values[args[0]];
        switch (statement->op) {
        case RUSH_OP_CHECK: holds &= first.i != 0; break;
        case RUSH_OP_STORE:
            rush_element_write(address_of(frame, statement, 0),
                               statement->dtype == RUSH_F32 ? RUSH_I32 : statement->dtype,
                               (rush_number){first.i});
            break;
        case RUSH_OP_LOAD:
            values[k] = read_element(
                address_of(frame, statement, statement->arg_count ? first.i : 0), statement->dtype);
            break;
        case RUSH_OP_FILL:
            values[k] =
                cast(rush_value(statement->number, frame->values),
                     statement->number->kind == RUSH_REAL ? RUSH_F64 : RUSH_I64, statement->dtype);
            break;
        case RUSH_OP_IOTA:
            values[k] = cast(
                (rush_number){rush_value(statement->number, frame->values).i + statement->element},
                RUSH_I64, statement->dtype);
            break;
        default:
            values[k] = apply(statement, code->items[args[statement->arg_count - 1]].dtype, first,
                              values[args[1]], values[args[2]]);
        }
    }
    return holds;
}

rush_status rush_interpret_band(const rush_frame *frame, const rush_band *band) {
    bool holds = true;
    RUSH_EACH (launch, band->launches) holds &= interpret(frame, &(*launch)->scalars);
    return holds ? RUSH_OK : RUSH_CHECK_FAILED;
}
