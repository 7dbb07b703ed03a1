tahr_tests(data)
