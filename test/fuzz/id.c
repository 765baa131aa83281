/* Any bytes as an ncclUniqueId, up to the list of paths that would be tried. */
#include "bootstrap/id.h"
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ncclUniqueId bytes;
  struct id id;
  input_take(&(struct input){data, size}, &bytes, sizeof bytes);
  if (id_decode(&bytes, &id) == ncclInvalidArgument) return 0;

  char words[512];
  struct text text = text_over(words, sizeof words);
  address_describe(&text, &id.address);
  insist_on_printable(words, sizeof words);
  union socket_address paths[MAX_PATHS];
  uint32_t count = address_paths(&id.address, size % 2 ? &id.address : &(struct address){0}, paths);
  INSIST(count <= MAX_PATHS);
  while (count--) INSIST(socket_address_length(&paths[count]) <= sizeof *paths);
  return 0;
}
