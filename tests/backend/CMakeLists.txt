tahr_tests(backend SHARDS 8 LIBRARIES tahr_test_support)
add_dependencies(backend_tests simulated_gpu)
set_property(SOURCE xla_test.cc PROPERTY COMPILE_DEFINITIONS
             TAHR_TEST_ENVIRONMENT="${PROJECT_SOURCE_DIR}/.venv"
             TAHR_TEST_SIMULATED_GPU="$<TARGET_FILE:simulated_gpu>")
