tahr_tests(graph LIBRARIES tahr_test_support)
