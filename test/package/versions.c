/* Prints the version that a linked call gives, and the one that the library named by the argument gives. */
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>

int main(int count, char **arguments) {
  void *library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
  ncclResult_t (*get_version)(int *) = library ? dlsym(library, "ncclGetVersion") : NULL;
  int linked, opened;
  if (!get_version || ncclGetVersion(&linked) != ncclSuccess || get_version(&opened) != ncclSuccess) return 1;
  printf("%d %d\n", linked, opened);
  return 0;
}
