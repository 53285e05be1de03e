pytest_plugins = ["interop.testing.plugin"]
