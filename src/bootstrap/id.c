#include "bootstrap/id.h"

#include "base/util.h"

#include <string.h>

ncclResult_t id_from_settings(const struct settings *settings, struct id *id) {
  *id = (struct id){.magic = WIRE_MAGIC, .version = WIRE_VERSION, .fixed = 1};
  uint64_t halves[2], length = strlen(settings->secret);
  halves[0] = hash_bytes(HASH_START, settings->secret, length);
  halves[1] = hash_bytes(~halves[0], settings->secret, length);
  memcpy(&id->secret, halves, sizeof id->secret);
  return address_parse(settings->comm_id, settings->socket_family, &id->address);
}

ncclResult_t id_decode(const ncclUniqueId *bytes, struct id *id) {
  memcpy(id, bytes, sizeof *id);
  if (id->magic != WIRE_MAGIC || id->fixed > 1 || !address_valid(&id->address) ||
      id->fixed != (id->address.token == 0))
    return fail(ncclInvalidArgument, "commId did not come from Tutti's ncclGetUniqueId, or was damaged");
  return id->version == WIRE_VERSION ? ncclSuccess
                                     : fail_other_version("the process that made the id", id->version);
}
