tahr_tests(formats LIBRARIES tahr_test_support)
