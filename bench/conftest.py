def pytest_ignore_collect(collection_path, config):
    """Plain `pytest` times nothing."""
    return None if config.getoption("benchmark_only", False) else True
