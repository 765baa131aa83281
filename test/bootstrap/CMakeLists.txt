foreach(subject rendezvous split strangers)
  tutti_unit_test(bootstrap_${subject} test_${subject}.c party.c)
endforeach()
tutti_unit_test(bootstrap_session test_session.c)
