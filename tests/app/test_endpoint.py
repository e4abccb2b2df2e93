import json
import re
import shutil
import signal
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from recant_d2.app.parsing import MAX_BODY_BYTES
from recant_d2.cli.app import open_listening_socket
from recant_d2.cli.main import main
from recant_d2.utils.rle import decode_segmentation
from tests import factories


def post_body(url, body, content_type="application/json"):
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        headers = {"Content-Type": content_type, "Connection": "close"}
        connection.request("POST", "/api/predict", body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def post_json(url, image_path, **fields):
    image = b64encode(Path(image_path).read_bytes()).decode()
    return post_body(url, json.dumps({"image": image, "expressions": ["all shapes"]} | fields))


def test_response_equals_the_predictor_result(server_url, predictor, image_path):
    expressions = ["all shapes", "<b>é</b>"]
    status, response = post_json(server_url, image_path, expressions=expressions, threshold=0.2)
    assert (status, response["height"], response["width"]) == (200, 128, 128)
    assert [row["expression"] for row in response["predictions"]] == expressions
    assert response["predictions"][0]["boxes"]
    expected_predictions = predictor(image_path, expressions, threshold=0.2)
    for row, expected in zip(response["predictions"], expected_predictions, strict=True):
        assert row["scores"] == pytest.approx(expected.scores.tolist(), abs=1e-5)
        assert np.ravel(row["boxes"]) == pytest.approx(expected.pred_boxes.tensor.ravel(), abs=0.01)
        for rle, mask in zip(row["masks"], expected.pred_masks.numpy(), strict=True):
            assert (decode_segmentation(rle, 128, 128) == mask).all()
    [row] = post_json(server_url, image_path, masks=False)[1]["predictions"]
    assert set(row) == {"expression", "boxes", "scores"}


def test_concurrent_requests_use_their_own_thresholds(server_url, predictor, image_path):
    def count_boxes(threshold):
        _, response = post_json(server_url, image_path, threshold=threshold)
        return len(response["predictions"][0]["boxes"])

    default_count = len(predictor(image_path, ["all shapes"])[0])
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(count_boxes, [0, 1, None] * 8)) == [8, 0, default_count] * 8


def test_repeated_image_is_encoded_once(server_url, predictor, image_path):
    post_json(server_url, image_path)
    calls = []
    with predictor.model.vision.backbone.register_forward_pre_hook(lambda *_: calls.append(1)):
        assert post_json(server_url, image_path, expressions=["a circle"])[0] == 200
    assert not calls


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": ""}, "cannot be read as an image"),
        ({"image": "not base64!"}, "base64"),
        ({"expressions": "all shapes"}, "Expected `array`"),
        ({"expressions": []}, "length >= 1"),
        ({"expressions": ["it"] * 257}, "length <= 256"),
        ({"expressions": [" "]}, "empty"),
        ({"expressions": ["a " * 200]}, "tokens"),
        ({"threshold": 70}, "from 0 to 1"),
        ({"treshold": 0.5}, "unknown field `treshold`"),
    ],
)
def test_invalid_field_returns_400_with_the_cause(server_url, image_path, fields, message):
    status, response = post_json(server_url, image_path, **fields)
    assert status == 400
    assert message in response["error"]


@pytest.mark.parametrize(
    ("body", "content_type", "expected_status", "message"),
    [
        (b"{", "application/json", 400, "truncated"),
        (b'{"expressions": ["\xff"]}', "application/json", 400, "UTF-8"),
        (b"text", "multipart/form-data", 400, "boundary"),
        (b"text", "multipart/form-data; boundary=x", 400, "multipart"),
        (b"--x--\r\n", "multipart/form-data; boundary=x", 400, "no file named image"),
        (b"text", "text/plain", 415, "application/json"),
    ],
)
def test_malformed_body_returns_4xx(server_url, body, content_type, expected_status, message):
    status, response = post_body(server_url, body, content_type)
    assert status == expected_status
    assert message in response["error"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_body_returns_413_with_the_limit(server_url, is_chunked):
    body = bytes(MAX_BODY_BYTES + (8 << 20))
    status, response = post_body(server_url, iter([body]) if is_chunked else body)
    assert status == 413
    assert "64 MiB" in response["error"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_command_serves_the_documented_curl_request(trained_run, image_path, tmp_path):
    shutil.copy(image_path, tmp_path / "image.jpg")
    page = (factories.ROOT / "docs/serving.md").read_text()
    curl_command = re.search(r"^curl .*?[^\\]$", page, re.DOTALL | re.MULTILINE)[0]
    command = [sys.executable, "-m", "recant_d2", "app", "--model", trained_run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            curl_command = curl_command.replace("http://127.0.0.1:7860", url)
            output = subprocess.check_output(curl_command, shell=True, cwd=tmp_path)
        finally:
            process.send_signal(signal.SIGINT)
    rows = json.loads(output)["predictions"]
    assert [row["expression"] for row in rows] == ["the cup", "every dog"]
    assert all(len(row["boxes"]) == len(row["masks"]) for row in rows)


def test_busy_port_error_names_the_port_option(trained_run):
    with open_listening_socket("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(SystemExit, match=f"{port} .* in use.*--port"):
            main(["app", "--model", str(trained_run), "--port", str(port)])
