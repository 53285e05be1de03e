"""One adapter for each framework, loaded on first use."""
