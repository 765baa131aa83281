target_sources(tutti_objects PRIVATE calls.c health.c report.c status.c survey.c watch.c)
