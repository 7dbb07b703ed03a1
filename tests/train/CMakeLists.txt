tahr_tests(train)
