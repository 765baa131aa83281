/* Lines of NAME=value, as the environment and NCCL's conf files hold them. */
#ifndef TUTTI_BASE_CONF_FILE_H
#define TUTTI_BASE_CONF_FILE_H

#include <stdbool.h>

typedef void conf_visitor(void *context, const char *name, const char *value);

/* Cuts the white space off both ends, in place. */
char *trim(char *text);
/* Splits NAME=value in place, without surrounding blanks and quotes. False if there is no equals sign. */
bool conf_assignment(char *line, conf_visitor *visit, void *context);
/* Visits a file's assignments. Takes comments, "export", CRLF and a UTF-8 byte order mark, and warns of other
 * lines if asked to. False if the file cannot be read. */
bool conf_file_read(const char *path, conf_visitor *visit, void *context, bool warns);

#endif
