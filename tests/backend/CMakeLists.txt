if(TARGET tahr_backend)
  tahr_tests(backend LIBRARIES tahr_test_support)
endif()
