import pytest


@pytest.fixture(scope="session")
def saved_result(stack_result, tmp_path_factory):
    """The directory of one saved result that has breaks."""
    return stack_result.save(tmp_path_factory.mktemp("result"))
