/* Numbers from a command line or the environment. `what` names the source in the complaint. */
#ifndef TUTTI_SUPPORT_PARSE_H
#define TUTTI_SUPPORT_PARSE_H

#include <stddef.h>

int parse_int(const char *what, const char *text, int least, int most);
/* Such as 4096, 64K, 1.5M or 2GiB, in powers of 1024. */
size_t parse_bytes(const char *what, const char *text);

#endif
