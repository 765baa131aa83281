target_sources(tutti_objects PRIVATE calls.c health.c report.c roll_call.c status.c survey.c watch.c)
