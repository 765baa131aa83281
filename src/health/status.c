#include "health/status.h"

#include "base/descriptor.h"

#include <stdlib.h>
#include <string.h>

bool status_decode(const void *bytes, size_t length, uint32_t ranks, struct status *status) {
  memset(status, 0, sizeof *status);
  if (length != sizeof *status) return length == 0;
  memcpy(status, bytes, sizeof *status);
  bool valid = status->mode <= RANK_ABORTED && status->awaited.count <= MAX_CALLS &&
               status->history.count <= HISTORY_LENGTH &&
               (status->cause.code == ncclSuccess ||
                cause_decode(&status->cause, sizeof status->cause, ranks, &status->cause));
  for (uint32_t i = 0; valid && i < status->awaited.count; i++) valid = status->awaited.ranks[i] < ranks;
  if (!valid) memset(status, 0, sizeof *status);
  return valid;
}

ncclResult_t status_ask(struct control *control, const uint32_t *ranks, uint32_t count,
                        const struct patience *patience, struct answer **out) {
  struct call calls[MAX_CALLS];
  struct answer *answers = calloc(count + 1, sizeof *answers);
  if (!answers) return fail_memory();
  for (uint32_t i = 0; i < count; i++) {
    calls[i] = control_call(control, ranks[i], REQUEST_STATUS, NULL, 0);
    calls[i].holds_line = true;
  }
  ncclResult_t result = calls_make(calls, count, patience);
  for (uint32_t i = 0; i < count && result == ncclSuccess; i++) {
    answers[i].rank = ranks[i];
    answers[i].outcome = calls[i].outcome;
    answers[i].line = calls[i].stream;
    if (calls[i].outcome == OUTCOME_ANSWERED &&
        !status_decode(calls[i].reply, calls[i].reply_length, control_size(control), &answers[i].status))
      answers[i].outcome = OUTCOME_DENIED;
    free(calls[i].reply);
  }
  if (result == ncclSuccess)
    *out = answers;
  else
    free(answers);
  return result;
}

void answers_free(struct answer *answers, uint32_t count) {
  for (uint32_t i = 0; answers && i < count; i++) descriptor_close(&answers[i].line);
  free(answers);
}

bool status_conflicts(const struct history *ours, uint32_t rank, const struct answer *answer) {
  struct side own = {.rank = rank, .peer = answer->rank}, other = {.rank = answer->rank, .peer = rank};
  if (!history_conflict(ours, &answer->status.history, &own.signature, &other.signature)) return false;
  char sentence[CAUSE_TEXT_BYTES];
  struct text text = text_over(sentence, sizeof sentence);
  describe_mismatch(&text, other, own);
  error_set("%s", sentence);
  return true;
}
