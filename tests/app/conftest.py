from contextlib import ExitStack
from threading import Thread

import pytest

from recant_d2 import Predictor, load_dataset
from recant_d2.app.server import build_server
from recant_d2.cli.app import open_listening_socket


@pytest.fixture(scope="module")
def start_server():
    """A function that serves a predictor on a free loopback port, and returns the URL."""
    with ExitStack() as stack:

        def start(predictor):
            listener = stack.enter_context(open_listening_socket("127.0.0.1", 0))
            server = build_server(predictor)
            thread = Thread(target=server.run, kwargs={"sockets": [listener]})
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start


@pytest.fixture(scope="module")
def predictor(trained_run):
    return Predictor.load(trained_run, precision="fp32")


@pytest.fixture(scope="module")
def server_url(start_server, predictor):
    return start_server(predictor)


@pytest.fixture(scope="module")
def image_path(shapes_file):
    return load_dataset(shapes_file).records[0]["file_name"]
