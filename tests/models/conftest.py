import pytest
from builders import framework


@pytest.fixture
def ours(request):
    return framework(getattr(request, "param", "torch"))


@pytest.fixture
def theirs(request):
    return framework(getattr(request, "param", "torch"))
