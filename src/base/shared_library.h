/* Libraries that Tutti opens at run time. They are never closed. */
#ifndef TUTTI_BASE_SHARED_LIBRARY_H
#define TUTTI_BASE_SHARED_LIBRARY_H

#include <dlfcn.h>

/* A handle for dlsym on the library that the process has mapped from a file named `stem` ("libamdhip64"),
 * followed by a dot or by the dash of a wheel's private copy. NULL if there is none; loads nothing. */
void *shared_library_mapped(const char *stem);
/* That copy, since a second one would not share its state, or else the first of `names` that loads. The list
 * ends with NULL. On failure, dlerror() tells of the last name. */
void *shared_library_open(const char *stem, const char *const *names);

/* Sets the function pointer `pointer` to a symbol, and evaluates to whether there is one. */
#define SHARED_LIBRARY_BIND(library, pointer, symbol) (((pointer) = dlsym((library), (symbol))) != NULL)

#endif
