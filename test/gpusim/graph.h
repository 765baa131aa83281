/* Graphs, their instances, and the objects that they keep alive. */
#ifndef TUTTI_TEST_GPUSIM_GRAPH_H
#define TUTTI_TEST_GPUSIM_GRAPH_H

#include "gpusim/stream.h"

struct node {
  struct task task;
  struct event *awaited, *recorded;
  struct list earlier;
  struct node *twin; /* while the graph is copied or searched */
  struct work *work; /* while it is launched */
};

struct graph {
  struct list nodes, user_objects;
  struct work *last; /* of an instance: the end of its latest launch */
};

struct graph *graph_create(enum handle_kind kind);
int graph_destroy(enum handle_kind kind, struct graph *graph);
/* Adds a node like `model`, after `count` others. */
int graph_add(void **added, struct graph *graph, const void *earlier, size_t count, struct node model);
int graph_change_edges(struct graph *graph, const void *from, const void *to, size_t count, bool add);
/* Whether every node of `nodes` is one of `tips`, or comes before one. */
bool graph_leads_to(struct graph *graph, const struct list *nodes, const struct list *tips);
int graph_instantiate(void **handle, struct graph *graph, bool shares_user_objects);
int graph_launch(struct graph *instance, void *handle);

int user_object_create(void **object, void *argument, void (*destroy)(void *), unsigned references);
int user_object_give(struct graph *graph, void *object, unsigned references, bool moves);
int user_object_release(void *handle, unsigned references);
void user_objects_drop(struct list *objects);

#endif
