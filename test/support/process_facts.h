/* What this process holds, as the kernel sees it. */
#ifndef TUTTI_TEST_SUPPORT_PROCESS_FACTS_H
#define TUTTI_TEST_SUPPORT_PROCESS_FACTS_H

/* Those whose target starts with `kind`, such as "socket:"; "" counts all. */
int count_descriptors(const char *kind);
int count_threads(void);
/* From now on stdout goes where stderr does, so that job_stderr shows it. */
void capture_stdout(void);

#endif
