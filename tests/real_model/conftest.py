import pytest

SKIPPED_STATUS = 77  # tests/CMakeLists.txt has ctest report this as skipped, not as passed


def pytest_sessionfinish(session, exitstatus):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == pytest.ExitCode.OK and reporter.stats.get("skipped"):
        session.exitstatus = SKIPPED_STATUS
