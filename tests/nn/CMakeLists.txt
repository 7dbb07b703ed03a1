tahr_tests(nn LIBRARIES tahr_storage tahr_test_support)
