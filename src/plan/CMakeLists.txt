target_sources(tutti_objects PRIVATE builder.c choice.c cost.c direct.c layout.c one_shot.c plan.c spread.c tree.c)
