target_sources(tutti_objects PRIVATE agenda.c binding.c comm.c config.c group.c operation.c reshards.c
               scalars.c setup.c submit.c team.c teams.c)
