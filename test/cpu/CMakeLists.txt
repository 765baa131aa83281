tutti_unit_test(cpu_moves moves.c)
tutti_unit_test(cpu_stocks stocks.c)
