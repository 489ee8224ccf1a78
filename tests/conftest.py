import gc
import itertools
import os
import zlib

import pytest

from pullback.settings import settings

settings.strict, settings.repeats = True, 0
# There is a worker for each core, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(config, items):
    """A sweep puts one check to a great many cases. A fixed third of those runs, unless all are asked for."""
    if os.environ.get("PULLBACK_TEST_ALL_SAMPLES") or config.option.keyword or "::" in "".join(config.args):
        return
    left_out = {item for item in items if item.get_closest_marker("sweep") and zlib.crc32(item.name.encode()) % 3}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """The tests and their libraries stay alive, so no collection needs to visit them."""
    gc.freeze()


_finished = itertools.count(1)


def pytest_runtest_logfinish():
    """So does most of what they have compiled."""
    if next(_finished) % 50 == 0:
        gc.collect()
        gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def private_disk_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULLBACK_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("PULLBACK_NATIVE", "never")
        yield


@pytest.fixture
def use_form(monkeypatch):
    """Gives a function that makes what follows run dynamic, static where it can, or compiled where it can.

    "recorded" is the dynamic form with its compiled recorder.
    """

    def use(form):
        monkeypatch.setattr(settings, "static", form not in ("dynamic", "recorded"))
        monkeypatch.setenv("PULLBACK_NATIVE", "always" if form in ("compiled", "recorded") else "never")

    return use


@pytest.fixture
def three_eager_threads(monkeypatch):
    from pullback.backend.llvm import fork_join

    if os.name == "posix":
        monkeypatch.setattr(fork_join, "THREADS", 3)
        monkeypatch.setattr(fork_join, "_WORTH_A_THREAD", 20.0)
        monkeypatch.setattr(fork_join, "_LEAST_CHUNK", 10.0)
