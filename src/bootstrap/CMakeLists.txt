target_sources(tutti_objects PRIVATE address.c call.c control.c server.c wire.c)
