target_sources(tutti_objects PRIVATE builder.c choice.c cost.c direct.c layout.c one_shot.c plan.c
               reshard_pieces.c reshard_request.c reshard_steps.c spread.c tree.c)
