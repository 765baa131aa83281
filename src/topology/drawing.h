/* This host's GPUs and NICs, for people to read. */
#ifndef TUTTI_TOPOLOGY_DRAWING_H
#define TUTTI_TOPOLOGY_DRAWING_H

#include "base/text.h"

/* A row for each device, with its way to each GPU; then a legend, and which sources were missing. */
void topology_draw_matrix(struct text *text);
/* The PCIe trees and GPU links, in Graphviz's dot language. */
void topology_draw_graph(struct text *text);

#endif
