/* Carries out a contiguous move on the CPU, by whichever loop or copy suits it. */
#ifndef TUTTI_PLATFORM_CPU_MOVE_H
#define TUTTI_PLATFORM_CPU_MOVE_H

#include "device/move.h"

/* The move has a target. */
void cpu_move(const struct move *move);

#endif
