/* Times two contenders in alternating rounds, so that a noisy machine slows both alike. */
#ifndef TUTTI_RACE_DUEL_H
#define TUTTI_RACE_DUEL_H

#include <stdio.h>
#include <stdlib.h>

enum side { RIVAL, TUTTI, SIDES };
enum { ROUNDS = 7 };

/* Returns the microseconds that one call took, on average, in a round of `repeats`. */
typedef double round_timer(enum side side, int repeats, const void *context);

/* Medians over the rounds. The speedup is that of the rounds' ratios, not the ratio of the medians. */
struct duel {
  double microseconds[SIDES], speedup;
};

static inline int duel_ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline double duel_median(double *rounds) {
  qsort(rounds, ROUNDS, sizeof *rounds, duel_ascending);
  return rounds[ROUNDS / 2];
}

static inline struct duel duel_run(round_timer *timer, size_t bytes, const void *context) {
  int repeats = 2 * (int)(1 + (32U << 20) / (bytes + 8192));
  double rival[ROUNDS], tutti[ROUNDS], ratio[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    rival[round] = timer(RIVAL, repeats, context);
    tutti[round] = timer(TUTTI, repeats, context);
    ratio[round] = rival[round] / tutti[round];
  }
  return (struct duel){{duel_median(rival), duel_median(tutti)}, duel_median(ratio)};
}

static inline void duel_print(const char *name, size_t bytes, struct duel duel) {
  printf("%-14s %9zu %10.3f %10.3f %6.2f\n", name, bytes, duel.microseconds[RIVAL], duel.microseconds[TUTTI],
         duel.speedup);
  fflush(stdout);
}

#endif
