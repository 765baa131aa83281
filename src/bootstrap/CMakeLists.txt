target_sources(tutti_objects PRIVATE address.c beacon.c call.c control.c exchange.c id.c join.c rendezvous.c server.c
                                     session.c split.c venue.c wire.c)
