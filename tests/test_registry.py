import interop


def test_numpy_is_always_available():
    assert "numpy" in interop.available()
