import os

os.environ["OMP_NUM_THREADS"] = "1"  # before torch: one thread too many slows a step twentyfold

import contextlib
import shutil

import psutil
import pytest
from hypothesis import settings
from toys import QUICK, make_data, make_model, train

from ance import api

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_process_outlives_its_test():
    yield
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any("ance." in part for part in child.cmdline()):
                child.kill()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return make_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def prepare(tmp_path, data, model):
    def prepared(name="run", data=data, model=model, **settings):
        changes = {key.replace("__", "."): value for key, value in settings.items()}
        api.prepare(tmp_path / name, data=data, model=model, settings=QUICK | changes)
        return tmp_path / name

    return prepared


@pytest.fixture(scope="session")
def finished(tmp_path_factory, data, model):
    """A whole run that has learnt its task. Tests only read it."""
    run = tmp_path_factory.mktemp("finished") / "run"
    longer = {"train.steps": 300, "train.checkpoint_every": 50, "train.batch_size": 32, "mining.max_staleness": 60}
    return train(run, data=data, model=model, settings=QUICK | longer | {"mining.precision": "exact"})


@pytest.fixture
def copy_of_finished(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    folder = make_model(tmp_path_factory.mktemp("long"), max_position_embeddings=512, num_hidden_layers=1)
    config = folder / "tokenizer_config.json"
    config.write_text(config.read_text().replace('"model_max_length": 60', '"model_max_length": 512'))
    return folder
