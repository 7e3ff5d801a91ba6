import dataclasses
import inspect
import pickle

import pandas as pd

import tj_skeleton
from tj_skeleton.settings import Settings


def test_analyze_documents_every_setting():
    parameters = inspect.signature(tj_skeleton.analyze).parameters
    for setting in dataclasses.fields(Settings):
        assert parameters[setting.name].default == setting.default
        assert setting.metadata["help"] in tj_skeleton.analyze.__doc__
    assert all(name in tj_skeleton.analyze.__doc__ for name in parameters)


def test_result_can_be_pickled(stack_result, tmp_path):
    copy = pickle.loads(pickle.dumps(stack_result))
    assert isinstance(copy, tj_skeleton.Result)
    pd.testing.assert_frame_equal(copy.edges, stack_result.edges)
    first, second = stack_result.save(tmp_path / "a"), copy.save(tmp_path / "b")
    assert (first / "run.json").read_text() == (second / "run.json").read_text()
