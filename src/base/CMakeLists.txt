target_sources(tutti_objects PRIVATE conf_file.c descriptor.c error.c log.c setting_values.c settings.c
               text.c thread.c)
target_sources(tutti_objects PRIVATE shared_library.c)
