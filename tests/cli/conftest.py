import pytest

from compjax.cli import main


@pytest.fixture
def command(capsys):
    """Runs a command line, and returns its exit status, its output and its errors."""

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return stop.value.code, *capsys.readouterr()

    return run
