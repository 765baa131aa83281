#include "base/conf_file.h"

#include "base/log.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *trim(char *text) {
  while (isspace((unsigned char)*text)) text++;
  size_t length = strlen(text);
  while (length && isspace((unsigned char)text[length - 1])) text[--length] = '\0';
  return text;
}

static char *unquote(char *value) {
  size_t length = strlen(value);
  if (length < 2 || !strchr("\"'", value[0]) || value[length - 1] != value[0]) return value;
  value[length - 1] = '\0';
  return trim(value + 1);
}

bool conf_assignment(char *line, conf_visitor *visit, void *context) {
  char *equals = strchr(line, '=');
  if (!equals) return false;
  *equals = '\0';
  visit(context, trim(line), unquote(trim(equals + 1)));
  return true;
}

static char *after_prefix(char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

/* As in a shell, a comment starts a word, outside quotes. */
static void cut_comment(char *line) {
  char quote = 0;
  for (char *at = line; *at; at++) {
    if (*at == quote)
      quote = 0;
    else if (!quote && strchr("\"'", *at))
      quote = *at;
    if (quote || *at != '#' || (at > line && !isspace((unsigned char)at[-1]))) continue;
    *at = '\0';
    return;
  }
}

bool conf_file_read(const char *path, conf_visitor *visit, void *context, bool warns) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  char *buffer = NULL;
  size_t capacity = 0;
  ssize_t length;
  for (int number = 1; (length = getline(&buffer, &capacity, file)) >= 0; number++) {
    if (strlen(buffer) < (size_t)length) {
      if (warns) log_warn("%s is not UTF-8 text from line %d on; ignoring the rest", path, number);
      break;
    }
    for (char *rest = after_prefix(buffer, "\xEF\xBB\xBF"), *line; (line = strsep(&rest, "\r"));) {
      cut_comment(line);
      line = after_prefix(trim(line), "export ");
      if (*line && !conf_assignment(line, visit, context) && warns)
        log_warn("%s, line %d: expected NAME=value, found \"%s\"", path, number, line);
    }
  }
  bool readable = !ferror(file);
  free(buffer);
  fclose(file);
  return readable;
}
