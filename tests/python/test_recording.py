"""A recording gives Keras's result, or is refused. with_tensorflow.py runs these there too."""

import keras
import pytest

from python import edge_values, keras_api, recording_cases


@pytest.mark.parametrize("case", recording_cases.CASES, ids=lambda case: case.__name__)
def test_a_model(case):
    case()


@pytest.mark.parametrize("check", keras_api.CHECKS, ids=lambda check: check.__name__)
def test_the_api(check):
    check(keras)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_each_function_on_edge_values(dtype):
    edge_values.assert_functions_agree(dtype)
