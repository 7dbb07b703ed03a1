tahr_tests(core)
