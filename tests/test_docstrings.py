import doctest
from importlib import import_module

import pytest


@pytest.mark.parametrize("module_name", ["slu", "graph", "train", "joint_slu.data_loader"])
def test_docstring_examples_pass(module_name):
    failure_count, example_count = doctest.testmod(import_module(module_name))
    assert failure_count == 0 < example_count
