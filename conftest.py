"""Lets the suite run from a source tree that is not installed."""

from importlib.metadata import version

pytest_plugins = ["compilezoo.plugin"]
collect_ignore = ["examples"]  # projects of their own, which pytest would enter whenever it overlooks `testpaths`


def pytest_configure(config):
    # Elsewhere that keyword may mean other tests, so the plugin cannot tell xdist's controller that this is the zoo.
    if config.option.keyword == "test_generate_compile":
        from compilezoo.pytest_plugin.hooks import zoo_session

        zoo_session(config).start_no_idle_workers()


def pytest_report_header():
    return f"compilezoo: transformers {version('transformers')}, torch {version('torch')}"


def pytest_ignore_collect(collection_path, config):
    # None of the harness's own tests would be selected, and collecting them imports torch into every worker.
    if config.option.keyword == "test_generate_compile" and collection_path.name == "harness_tests":
        return True
    return None
