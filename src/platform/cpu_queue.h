/* What a CPU does about the caches that a queue's lines lie in. None of it changes what a peer reads. */
#ifndef TUTTI_PLATFORM_CPU_QUEUE_H
#define TUTTI_PLATFORM_CPU_QUEUE_H

#include "device/queue.h"

/* Whether another core was the last to read the next payload. A rank sends over its network itself. */
PORT_FN bool queue_is_cold(struct queue_end end, bool networked) {
  return end.link->first_buffers ? !(stock_owned(queue_stock(end), end.link) & queue_stock(end)->warm)
                                 : !networked;
}

/* After a send, while the answer is on its way: fetches what the next send would otherwise wait for. The
 * credit also brings the cold buffers that the next receives give away. */
PORT_FN void queue_look_ahead(struct queue_end end) {
  uint32_t depth = end.geometry->depth;
  if (end.sequence - end.counter->credit >= depth - depth / 4) queue_read_credit(end);
  if (end.sequence - end.counter->credit < depth) port_prefetch_to_write(queue_header(end));
}

#endif
