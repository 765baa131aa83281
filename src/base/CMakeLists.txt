target_sources(tutti_objects PRIVATE descriptor.c error.c log.c settings.c text.c thread.c)
