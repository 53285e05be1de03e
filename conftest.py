pytest_plugins = ["interop.testing.plugin", "short_runs"]
