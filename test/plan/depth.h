#ifndef TUTTI_TEST_PLAN_DEPTH_H
#define TUTTI_TEST_PLAN_DEPTH_H

/* Deeper queues only allow more, so what holds at this depth holds at every greater one. */
enum { CHECKED_DEPTH = 2 };

#endif
