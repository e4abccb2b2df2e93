import json
import os
import shutil
import subprocess
import sys
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import torch
from huggingface_hub import ModelCard

from recant_d2 import Predictor
from recant_d2.checkpoint import save_checkpoint
from recant_d2.cli.main import main
from tests import factories

IMAGE = factories.build_image()
HUB_CLIENT_PROGRAM = """
import sys
from recant_d2 import Predictor, RecantError
from recant_d2.cli.main import main

main(["predict", "--model", "owner/shapes", sys.argv[1], "a circle", "--json", "--threshold=0"])
try:
    Predictor.load("owner/missing")
except RecantError as error:
    print(error)
"""


def export_model(model, directory):
    main(["export", "--model", str(model), "--format", "safetensors", "--output", str(directory)])


def assert_same_predictions(model, expected_model):
    actual, expected = (
        Predictor.load(name, threshold=0)(IMAGE, ["the cup"])[0] for name in (model, expected_model)
    )
    assert torch.equal(actual.scores, expected.scores)
    assert torch.equal(actual.pred_boxes.tensor, expected.pred_boxes.tensor)
    if expected.has("pred_masks"):
        assert torch.equal(actual.pred_masks, expected.pred_masks)


def test_fine_tuned_starter_is_exported_without_its_encoders(tmp_path):
    starter = Predictor.load("starter", optimize=False)
    with torch.no_grad():
        for parameter in starter.model.fusion.parameters():
            parameter *= 1.01
    starter.cfg.DATASETS.TRAIN = (str(tmp_path / "cups.jsonl"),)
    save_checkpoint(tmp_path / "run/model_final.pth", starter.model, starter.cfg)
    export_model(tmp_path / "run", tmp_path / "shared")
    assert sorted(os.listdir(tmp_path / "shared")) == ["README.md", "model.safetensors"]
    assert (tmp_path / "shared/model.safetensors").stat().st_size < 25e6
    assert_same_predictions(tmp_path / "shared", tmp_path / "run")
    card = ModelCard.load(tmp_path / "shared/README.md")
    assert card.data.library_name == "recant-d2"
    assert "facebook/detr-resnet-50" in card.text
    assert "Trained on cups.jsonl" in card.text
    assert str(tmp_path) not in card.text


def test_trained_encoders_are_exported(trained_run, tmp_path):
    export_model(trained_run, tmp_path)
    assert_same_predictions(tmp_path, trained_run)


def test_export_replaces_only_an_unedited_model_card(trained_run, tmp_path):
    export_model(trained_run, tmp_path)
    export_model(trained_run, tmp_path)
    card_path = tmp_path / "README.md"
    for text in (card_path.read_text().replace("Usage", "Use"), "# My project\n"):
        card_path.write_text(text)
        with pytest.raises(SystemExit, match=r"README\.md has text"):
            export_model(trained_run, tmp_path)
        assert card_path.read_text() == text


def test_export_does_not_overwrite_its_input(trained_run, tmp_path):
    export_model(trained_run, tmp_path / "shared")
    with pytest.raises(SystemExit, match="also an input"):
        export_model(tmp_path / "shared", tmp_path / "shared")
    shutil.copy(trained_run / "model_final.pth", tmp_path)
    (tmp_path / "model.safetensors").symlink_to("model_final.pth")
    with pytest.raises(SystemExit, match="also an input"):
        export_model(tmp_path, tmp_path)


@pytest.fixture
def hub_url(trained_run, tmp_path):
    """The URL of a loopback server that serves one repository through the Hub's file API."""
    export_model(trained_run, tmp_path / "repository")
    content = (tmp_path / "repository/model.safetensors").read_bytes()

    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            exists = self.path.startswith("/owner/shapes/resolve/")
            self.send_response(200 if exists else 404)
            if exists:
                self.send_header("X-Repo-Commit", "a" * 40)
                self.send_header("ETag", f'"{sha256(content).hexdigest()}"')
            else:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("Content-Length", str(len(content) * exists))
            self.end_headers()
            return exists

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_repository_id_is_loaded_through_the_hub(hub_url, trained_run, tmp_path):
    path = factories.ROOT / "docs/pictures/coffee.jpg"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub_url, "HF_HOME": str(tmp_path / "home"), "no_proxy": "*"}
    command = [sys.executable, "-c", HUB_CLIENT_PROGRAM, path]
    rows, error = subprocess.check_output(command, env=environment, text=True).splitlines()
    [expected] = Predictor.load(trained_run, threshold=0)(path, ["a circle"])
    assert json.loads(rows)[0]["scores"] == pytest.approx(expected.scores.tolist(), abs=0.02)
    assert "owner/missing" in error
