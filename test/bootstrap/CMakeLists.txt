foreach(subject rendezvous split strangers)
  tutti_unit_test(bootstrap_${subject} test_${subject}.c party.c)
endforeach()
