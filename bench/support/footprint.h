/* What this process takes up, as the kernel sees it. */
#ifndef TUTTI_SUPPORT_FOOTPRINT_H
#define TUTTI_SUPPORT_FOOTPRINT_H

/* Pages that processes share count for each in part, so the ranks' figures add up to the host's. */
double footprint_mib(void);
/* How many of its TCP connections go to an address that starts so. */
int connections_to(const char *prefix);

#endif
