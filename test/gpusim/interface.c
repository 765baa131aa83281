/* The functions of gpusim.h. */
#include "gpusim/stream.h"

static struct gpusim_counts read_counts(void) {
  pthread_mutex_lock(&driver_lock);
  struct gpusim_counts copy = counts;
  for (int kind = 0; kind < MODULES; kind++) copy.objects += handles[kind].count;
  pthread_mutex_unlock(&driver_lock);
  return copy;
}

static void *hold(void *handle) {
  struct stream *stream;
  pthread_mutex_lock(&driver_lock);
  if (stream_find(handle, &stream) != 0 || stream->capture) violation("that stream cannot be held up");
  struct work *mark = work_create(&(struct task){.kind = TASK_MARK});
  stream_append(stream, mark);
  pthread_mutex_unlock(&driver_lock);
  return mark;
}

static void resume(void *mark) {
  pthread_mutex_lock(&driver_lock);
  work_submit(mark);
  pthread_mutex_unlock(&driver_lock);
}

static uint64_t order_failure(uint64_t calls) {
  pthread_mutex_lock(&driver_lock);
  uint64_t left = fail_after(calls);
  pthread_mutex_unlock(&driver_lock);
  return left;
}

EXPORTED const struct gpusim gpusim_interface = {read_counts, hold, resume, order_failure};
