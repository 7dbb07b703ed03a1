tahr_tests(recipe)
