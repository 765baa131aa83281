tutti_unit_test(test_base test_base.c sandbox.c errors.c log.c settings.c text.c)
