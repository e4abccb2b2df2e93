import json
from threading import Event

import pytest
from tokenizers import BertWordPieceTokenizer

from recant_d2.cli.main import main
from recant_d2.data import tokens
from tests import formats

COUNTS = {  # of expressions with no target, one, and many
    "refcoco": (0, 3, 0),
    "refcocog": (0, 3, 0),
    "grefcoco_json": (1, 2, 3),
    "grefcoco_pickle": (1, 2, 3),
    "refzom": (2, 1, 1),
    **dict.fromkeys(("vqd", "mdetr", "jsonl"), (1, 0, 2)),
}


@pytest.fixture
def run_inspect(tmp_path, capsys):
    """Runs the command with a tokenizer that makes one token of each word."""
    vocabulary = {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2}
    BertWordPieceTokenizer(vocabulary).save(str(tmp_path / "tokenizer.json"))

    def run_command(*arguments):
        main(["inspect", "--tokenizer", str(tmp_path), *arguments])
        return capsys.readouterr().out

    return run_command


@pytest.mark.parametrize("name", formats.FORMATS)
def test_inspect_counts_each_format(name, run_inspect, tmp_path):
    statistics = json.loads(run_inspect(formats.FORMATS[name](tmp_path), "--json"))
    assert (
        statistics["no_target"],
        statistics["one_target"],
        statistics["many_targets"],
    ) == COUNTS[name]
    assert (statistics["expressions"], statistics["images"]) == (sum(COUNTS[name]), 2)
    assert statistics["missing_photos"] == statistics["boxes_outside_photo"] == 0


def test_inspect_counts_and_names_problems(run_inspect, tmp_path):
    formats.write_images(tmp_path, {9: "a.jpg"})
    (tmp_path / "broken.jpg").write_text("not an image")
    rows = [
        {"image": "a.jpg", "expression": "a b c", "boxes": [[0, 0, 128.4, 96], [0, 0, 96, 128]]},
        {"image": "a.jpg", "expression": "a b", "boxes": [[5, 5, 5, 9]]},
        {"image": "broken.jpg", "expression": "a", "boxes": []},
        {"image": "absent.jpg", "expression": "a"},
    ]
    arguments = formats.write_rows(tmp_path / "a.jsonl", rows), "--max-tokens=4", "--max-targets=1"
    statistics = json.loads(run_inspect(*arguments, "--json"))
    problem_names = "missing_photos unreadable_photos boxes_outside_photo empty_boxes unlabelled"
    assert [statistics[name] for name in problem_names.split()] == [1] * 5
    assert statistics["over_max_tokens_percent"] == statistics["over_max_targets_percent"] == 25
    stdout = run_inspect(*arguments)
    assert "absent.jpg" in stdout and "1 (25.00%): ids 0" in stdout


def test_tokenizer_download_timeout_omits_only_token_counts(
    run_inspect, tmp_path, monkeypatch, caplog
):
    finished = Event()

    def download_file(name, file, local_files_only):
        if not local_files_only:
            finished.wait()
        raise OSError

    monkeypatch.setattr(tokens, "hf_hub_download", download_file)
    monkeypatch.setattr(tokens, "DOWNLOAD_TIMEOUT_SECONDS", 0.01)
    statistics = json.loads(
        run_inspect(formats.write_vqd(tmp_path), "--json", "--tokenizer", "some/name")
    )
    finished.set()
    assert "over_max_tokens" not in statistics and statistics["over_max_targets"] == 1
    assert "Tokens are not counted: some/name" in caplog.text


def test_inspect_verifies_images_whose_size_is_stated(run_inspect, tmp_path):
    formats.write_images(tmp_path, {9: "truncated.jpg", 42: "transposed.jpg"})
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "truncated.jpg").read_bytes()[:-200])
    row = {"expression": "it", "boxes": [[1, 2, 30, 40]], "height": 96, "width": 128}
    rows = [
        row | {"image": "truncated.jpg", "boxes": row["boxes"] * 2},
        row | {"image": "transposed.jpg", "height": 128, "width": 96},
        row | {"image": "truncated.jpg", "masks": [{"size": [2, 2], "counts": [4]}]},
    ]
    name = formats.write_rows(tmp_path / "a.jsonl", rows)
    statistics = json.loads(run_inspect(name, "--json"))
    problem_names = ["unreadable_photos", "wrong_size_images", "wrong_size_masks", "repeated_boxes"]
    assert [statistics[name] for name in problem_names] == [1] * 4
    assert f"1: {tmp_path / 'transposed.jpg'}" in run_inspect(name)
