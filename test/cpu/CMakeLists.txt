tutti_unit_test(cpu_moves moves.c)
