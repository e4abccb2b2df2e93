import os
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub.constants import HF_HOME

from tests import factories


def pytest_collection_modifyitems(items):
    """Put the users of `trained_run` first, so that one worker gets them and no other waits."""
    items.sort(key=lambda item: "trained_run" not in item.fixturenames)


@pytest.fixture(scope="session")
def shared_data():
    """Real images and official scores, whose licences keep them out of this repository."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real images are not beside this checkout")
    return directory


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Use a temporary project cache, and the user's cache of downloaded models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shapes_file(tmp_path_factory):
    return factories.write_shapes(tmp_path_factory.mktemp("data") / "shapes.jsonl")


@pytest.fixture(scope="session")
def siglip_directory(tmp_path_factory):
    return factories.write_small_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The output directory of a short run with masks, evaluated on held-out scenes.

    pytest-xdist's workers share one run. Set RECANT_TEST_RUN to an earlier run to skip training.
    """
    if existing_directory := os.environ.get("RECANT_TEST_RUN"):
        return Path(existing_directory)
    root = tmp_path_factory.getbasetemp()
    directory = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "trained"
    directory.mkdir(exist_ok=True)
    with FileLock(directory / "lock"):
        if not (directory / "run/results.json").exists():
            settings = {
                "DATASETS.TEST": (factories.write_shapes(directory / "test.jsonl", scenes=50),),
                "MODEL.MASK_ON": True,
                "MODEL.DEVICE": "cpu",
                "SOLVER.MAX_ITER": 500,
                "OUTPUT_DIR": directory / "run",
            }
            arguments = ["--config-file", str(factories.SHAPES_CONFIG)]
            arguments += factories.to_overrides(settings)
            factories.wait_for_exit(factories.start_train_net(arguments), timeout=600)
    return directory / "run"
