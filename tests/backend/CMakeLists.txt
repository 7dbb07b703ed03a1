tahr_tests(backend LIBRARIES tahr_test_support)
