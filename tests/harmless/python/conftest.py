import compileall

import pytest

import tensorsan


@pytest.fixture(scope="session", autouse=True)
def compiled_as_when_installed():
    """Where PYTHONDONTWRITEBYTECODE is set, each of these many starts would compile a checkout anew."""
    compileall.compile_dir(tensorsan.__path__[0], quiet=2)


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TENSORSAN_CACHE_DIR", str(folder))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    return folder
