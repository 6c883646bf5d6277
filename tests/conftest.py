import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import fitting

ROOT = Path(__file__).parent.parent
EXAMPLES = Path(fitting.__file__).parent / "examples"

os.environ["MPLBACKEND"] = "agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One for the whole run, shared with the commands that tests start, and apart from the user's."""
    os.environ.setdefault(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface")
    )
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp().parent / "cache")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the authors' data are not in {folder}")
    return folder


@pytest.fixture(scope="session")
def yoon():
    return fitting.Study.load(ROOT / "experiments/yoon2020.toml")


@pytest.fixture(scope="session")
def fit_a(yoon):
    return fitting.fit(yoon, progress=False)


@pytest.fixture(scope="session")
def feedback():
    """A small S1 study from raw trials, with variants."""
    return fitting.Study.load(EXAMPLES / "trials/study.toml")


@pytest.fixture(scope="session")
def feedback_fit(feedback):
    return fitting.fit(feedback, progress=False)


@pytest.fixture(scope="session")
def rival(feedback):
    return fitting.fit(feedback.named_variant("one_phi"), progress=False)


@pytest.fixture
def command():
    def run(*arguments, status=0, **options):
        result = subprocess.run(
            [sys.executable, "-m", "fitting", *map(str, arguments)], capture_output=True, text=True, **options
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run
