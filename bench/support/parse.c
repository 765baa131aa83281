#include "support/parse.h"

#include "support/die.h"

#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

int parse_int(const char *what, const char *text, int least, int most) {
  char *end = NULL;
  long value = strtol(text, &end, 10);
  CHECK(end != text && !*end && value >= least && value <= most, "%s: '%s' is not a number from %d to %d",
        what, text, least, most);
  return (int)value;
}

size_t parse_bytes(const char *what, const char *text) {
  static const char units[] = "KMGT";
  char *end = NULL;
  double value = strtod(text, &end);
  bool readable = end != text;
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
  if (unit) {
    value = ldexp(value, 10 * (int)(unit - units + 1));
    end++;
  }
  readable &= !*end || strcasecmp(end, "B") == 0 || (unit && strcasecmp(end, "iB") == 0);
  CHECK(readable && value >= 0 && value <= 0x1p48, "%s: '%s' is not a size such as 4096, 64K or 1.5G", what,
        text);
  return (size_t)value;
}
