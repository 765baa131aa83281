/* A waiter spins, then yields, and then naps for a small share of the time that it has waited. */
#ifndef TUTTI_PLATFORM_CPU_WAIT_H
#define TUTTI_PLATFORM_CPU_WAIT_H

#include "base/clock.h"
#include "base/util.h"
#include "device/port.h"

#include <sched.h>

enum { WAITER_SPINS = 2048 };
#define YIELDING_TIME (2 * MILLISECOND)
#define LONGEST_NAP MILLISECOND

struct waiter {
  uint32_t spins;
  uint32_t idle; /* tries since something moved */
  int64_t since; /* the spinning ended */
};

static inline struct waiter waiter_start(bool crowded) {
  return (struct waiter){crowded ? 0 : WAITER_SPINS, 0, 0};
}

static inline bool waiter_is_past_spinning(const struct waiter *waiter) {
  return waiter->idle > waiter->spins;
}

static inline void waiter_rest(struct waiter *waiter) {
  if (waiter->idle++ < waiter->spins) {
    port_pause();
    return;
  }
  int64_t now = clock_now();
  if (waiter->idle == waiter->spins + 1) waiter->since = now;
  if (now - waiter->since < YIELDING_TIME)
    sched_yield();
  else
    clock_nap(MIN((now - waiter->since) / 32, LONGEST_NAP));
}

#endif
