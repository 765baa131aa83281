#include "gpusim/work.h"

#include "gpusim/graph.h"

#include <stdlib.h>
#include <string.h>

static pthread_cond_t some_ended = PTHREAD_COND_INITIALIZER;
static struct work *all_so_far[MAX_DEVICES]; /* a mark that follows all of a device's work */

struct task task_copy(const struct task *task) {
  struct task copy = *task;
  if (task->kind == TASK_KERNEL) copy.from = memcpy(resized(NULL, task->bytes), task->from, task->bytes);
  return copy;
}

void task_free(struct task *task) {
  if (task->kind == TASK_KERNEL) free((void *)task->from);
}

/* Its first reference is its own, until it ends. */
struct work *work_create(const struct task *task) {
  return NEW(struct work, .task = task_copy(task), .references = 1, .obstacles = 1);
}

void work_refer(struct work **reference, struct work *work) {
  struct work *former = *reference;
  *reference = work;
  if (work) work->references++;
  if (former && --former->references == 0) free(former);
}

void work_follow(struct work *work, struct work *earlier) {
  if (!earlier || earlier->ended) return;
  work->obstacles++;
  list_add(&earlier->followers, work);
}

/* Marks end at once. They go to `ending`, as a long chain of them would overflow the stack. */
static void clear_obstacle(struct work *work, struct list *ending) {
  if (--work->obstacles) return;
  if (work->task.kind == TASK_MARK)
    list_add(ending, work);
  else
    device_take(work);
}

static void end_all(struct list *ending) {
  while (ending->count) {
    struct work *work = ending->at[--ending->count];
    work->ended = true;
    if (work->awaited) pthread_cond_broadcast(&some_ended);
    FOR_EACH (struct work, follower, work->followers) clear_obstacle(follower, ending);
    list_clear(&work->followers);
    user_objects_drop(&work->user_objects);
    task_free(&work->task);
    work_refer(&work, NULL);
  }
  list_clear(ending);
}

void work_end(struct work *work) {
  struct list ending = {0};
  list_add(&ending, work);
  end_all(&ending);
}

void work_submit(struct work *work) {
  struct list ending = {0};
  if (work->task.kind != TASK_MARK) {
    struct work *all = work_create(&(struct task){.kind = TASK_MARK});
    work_follow(all, work);
    work_follow(all, all_so_far[work->task.device]);
    work_refer(&all_so_far[work->task.device], all);
    clear_obstacle(all, &ending);
  }
  clear_obstacle(work, &ending);
  end_all(&ending);
}

void work_await(struct work *work) {
  struct work *held = NULL;
  counts.synchronisations++;
  work_refer(&held, work);
  while (held && !held->ended) {
    held->awaited = true;
    pthread_cond_wait(&some_ended, &driver_lock);
  }
  work_refer(&held, NULL);
}

void device_drain(int device) { work_await(all_so_far[device]); }
