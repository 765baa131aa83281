#include "support/reference.h"

#include "support/die.h"

#include <math.h>
#include <stdlib.h>

enum { LONGEST_RUN = 8 };

struct reference {
  const struct format *format;
  ncclRedOp_t op;
  const uint64_t *scalars;
  int ranks, hosts;
  int *order;      /* the ranks, host by host */
  int *host_sizes; /* in order of lowest rank */
  double *values;
};

const char *op_name(ncclRedOp_t op) {
  static const char *const names[] = {"sum", "prod", "max", "min", "avg", "mulsum"};
  return names[op];
}

static void order_by_host(struct reference *reference, const int *hosts) {
  bool *placed = zeroed(reference->ranks, sizeof *placed);
  for (int lowest = 0, next = 0; lowest < reference->ranks; lowest++) {
    if (placed[lowest]) continue;
    for (int rank = lowest; rank < reference->ranks; rank++) {
      if (hosts && hosts[rank] != hosts[lowest]) continue;
      placed[rank] = true;
      reference->order[next++] = rank;
      reference->host_sizes[reference->hosts]++;
    }
    reference->hosts++;
  }
  free(placed);
}

struct reference *reference_create(const struct world *world, ncclDataType_t type, ncclRedOp_t op,
                                   const uint64_t *scalars) {
  struct reference *reference = zeroed(1, sizeof *reference);
  *reference = (struct reference){.format = format_of(type, world->fp8_is_fnuz),
                                  .op = op,
                                  .scalars = scalars,
                                  .ranks = world->ranks,
                                  .order = zeroed(world->ranks, sizeof(int)),
                                  .host_sizes = zeroed(world->ranks, sizeof(int)),
                                  .values = zeroed(world->ranks, sizeof(double))};
  order_by_host(reference, world->hosts);
  return reference;
}

void reference_destroy(struct reference *reference) {
  free(reference->order);
  free(reference->host_sizes);
  free(reference->values);
  free(reference);
}

/* Rounding a double's sum, product or quotient of two floats gives what float arithmetic gives. */
static double in_accumulator(const struct format *format, double value) {
  return format->bytes == 8 ? value : (float)value;
}

static double combine(const struct format *format, ncclRedOp_t op, double left, double right) {
  if (op == ncclProd) return in_accumulator(format, left * right);
  if (op != ncclMin && op != ncclMax) return in_accumulator(format, left + right);
  if (isnan(left)) return right;
  if (isnan(right)) return left;
  bool left_is_lower = left == right ? signbit(left) : left < right;
  return left_is_lower == (op == ncclMin) ? left : right;
}

/* Overwrites the list. A single value is still rounded. */
static double reduce_list(const struct reference *reference, double *list, int length) {
  const struct format *format = reference->format;
  int runs = (length + LONGEST_RUN - 1) / LONGEST_RUN;
  for (int run = 0, next = 0; run < runs; run++) {
    int end = next + length / runs + (run < length % runs);
    double folded = list[next++];
    while (next < end) folded = combine(format, reference->op, folded, list[next++]);
    list[run] = number_decode(format, number_encode(format, folded));
  }
  return runs > 1 ? reduce_list(reference, list, runs) : list[0];
}

static double scaled_input(const struct reference *reference, const uint64_t *inputs, int rank) {
  const struct format *format = reference->format;
  double scale = reference->op == ncclAvg        ? in_accumulator(format, 1.0 / reference->ranks)
                 : reference->op == OP_PREMULSUM ? number_decode(format, reference->scalars[rank])
                                                 : 1;
  return in_accumulator(format, number_decode(format, inputs[rank]) * scale);
}

static uint64_t reduce_floats(struct reference *reference, const uint64_t *inputs) {
  double *values = reference->values;
  for (int index = 0; index < reference->ranks; index++)
    values[index] = scaled_input(reference, inputs, reference->order[index]);
  for (int host = 0, first = 0; host < reference->hosts; first += reference->host_sizes[host++])
    values[host] = reduce_list(reference, values + first, reference->host_sizes[host]);
  return number_encode(reference->format, reduce_list(reference, values, reference->hosts));
}

/* Integer results do not depend on the order, so they need no tree. */
static uint64_t reduce_integers(const struct reference *reference, const uint64_t *inputs) {
  const struct format *format = reference->format;
  uint64_t mask = format_mask(format), sign = format->kind == NUMBER_SIGNED ? format_sign(format) : 0;
  uint64_t result = inputs[0] * (reference->op == OP_PREMULSUM ? reference->scalars[0] : 1);
  for (int rank = 1; rank < reference->ranks; rank++) {
    uint64_t input = inputs[rank];
    switch (reference->op) {
    case ncclProd: result *= input; break;
    case ncclMax: result = (input ^ sign) > (result ^ sign) ? input : result; break;
    case ncclMin: result = (input ^ sign) < (result ^ sign) ? input : result; break;
    case OP_PREMULSUM: result += input * reference->scalars[rank]; break;
    default: result += input;
    }
  }
  result &= mask;
  if (reference->op != ncclAvg) return result;
  return result & sign ? -((-result & mask) / reference->ranks) & mask : result / reference->ranks;
}

uint64_t reference_reduce(struct reference *reference, const uint64_t *inputs) {
  return format_is_float(reference->format) ? reduce_floats(reference, inputs)
                                            : reduce_integers(reference, inputs);
}

uint64_t reference_add_bias(const struct reference *reference, uint64_t result, uint64_t bias) {
  const struct format *format = reference->format;
  if (!format_is_float(format)) return (result + bias) & format_mask(format);
  return number_encode(format,
                       combine(format, ncclSum, number_decode(format, result), number_decode(format, bias)));
}
