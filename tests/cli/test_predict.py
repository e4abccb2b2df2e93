import json
import os
import shutil
from pathlib import Path

import pytest
from numpy import asarray
from PIL import Image

from recant_d2 import Predictor, load_dataset
from recant_d2.cli.main import main
from recant_d2.utils.rle import decode_segmentation
from recant_d2.visualization.drawing import GREEN, YELLOW

IMAGE_PATHS = ["images/0.png", "images/1.png", "images/2.PNG", "images/3.png", "images/é/4.png"]


@pytest.fixture(autouse=True)
def working_directory(trained_run, shapes_file, tmp_path, monkeypatch):
    """A working directory with run/, IMAGE_PATHS and a dataset without boxes."""
    monkeypatch.chdir(tmp_path)
    Path("images/é").mkdir(parents=True)
    Path("run").mkdir()
    for name in ("model_final.pth", "config.yaml"):
        shutil.copy(trained_run / name, "run")
    for path, source in zip(IMAGE_PATHS, load_dataset(shapes_file).list_image_files()):  # noqa: B905
        shutil.copy(source, path)
    Path("in.jsonl").write_text(json.dumps({"image": IMAGE_PATHS[0], "expression": "a", "id": "x"}))


def run_predict(*arguments):
    main(["predict", "--model", "run", *arguments])


def read_rows(path="out.jsonl"):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_one_image_is_printed_drawn_and_saved_as_masks(capsys):
    options = ["--json", "--draw", "a.png", "--masks", "masks", "--explain", "--threshold=.3"]
    run_predict("images/0.png", "all shapes", "é", *options)
    first, second = json.loads(capsys.readouterr().out)
    assert (first["expression"], second["expression"]) == ("all shapes", "é")
    assert len(first["boxes"]) == len(first["scores"]) == len(first["masks"]) > 0
    with Image.open("masks/0-0.png") as mask, Image.open("a.png") as drawing:
        assert (asarray(mask) == decode_segmentation(first["masks"][0], 128, 128)).all()
        assert {GREEN, YELLOW} <= {color for _, color in drawing.getcolors(2**24)}


def test_masks_directory_has_only_the_latest_masks():
    run_predict("images/0.png", "a", "b", "--masks", "images", "--threshold=0")
    assert len(list(Path("images").glob("*-*.png"))) == 16
    run_predict("images/1.png", "a", "--masks", "images", "--threshold=0")
    assert {path.stem for path in Path("images").glob("*-*")} == {f"0-{i}" for i in range(8)}
    assert all(map(os.path.exists, IMAGE_PATHS))


def test_directory_has_one_row_per_image_and_expression(capsys):
    Path("images/labels.txt").write_text("not an image")
    Path("images/._0.png").write_text("a macOS resource fork")
    Path("images/é/loop").symlink_to("..")
    expressions, predictor = ["all shapes", "the leftmost shape"], Predictor.load("run")
    run_predict("images", *expressions, "--output", "out.jsonl")
    assert "5/5" in capsys.readouterr().err
    rows = read_rows()
    expected_keys = [(path, text) for path in IMAGE_PATHS for text in expressions]
    assert [(row["image"], row["expression"]) for row in rows] == expected_keys
    assert 0 < sum(len(row["boxes"]) for row in rows) < 8 * len(rows)
    for row in rows:
        [expected] = predictor(row["image"], [row["expression"]])
        assert set(row) == {"image", "expression", "boxes", "scores", "masks"}
        assert row["scores"] == pytest.approx(expected.scores.tolist(), abs=0.02)
        assert len(row["boxes"]) == len(row["masks"]) == len(expected)


def test_corrupt_images_are_reported_and_other_rows_are_kept(capsys):
    os.truncate("images/1.png", 100)
    os.truncate("images/3.png", 0)
    with pytest.raises(SystemExit, match="2 of 5 images could not be read"):
        run_predict("images", "a", "--output", "out.jsonl")
    errors = capsys.readouterr().err
    assert "images/1.png cannot be read" in errors
    assert "images/3.png cannot be read" in errors
    assert [row["image"] for row in read_rows()] == IMAGE_PATHS[::2]
    with pytest.raises(SystemExit, match="No image could be read"):
        run_predict("images/1.png", "a", "--output", "out.jsonl")
    assert len(read_rows()) == 3


def test_several_paths_are_all_predicted():
    shutil.copy("images/0.png", "frame")
    paths = ["images/1.png", "images/0.png", "frame", "images/é"]
    run_predict(*paths, "black/white", "--output", "out.jsonl", "--no-masks")
    assert [row["image"] for row in read_rows()] == [*paths[:3], "images/é/4.png"]
    assert all(row["expression"] == "black/white" and "masks" not in row for row in read_rows())


@pytest.mark.parametrize("options", [[], ["--no-masks"]])
def test_dataset_without_boxes_is_predicted(options):
    run_predict("--dataset", "in.jsonl", "--output", "out.jsonl", *options)
    [row] = read_rows()
    assert (row["id"], "masks" in row) == ("x", not options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("images/0.png", "Give either"),
        ("images/0.png images/1.png it", "images/1.png is a second path"),
        ("images/0.png missing.jpg it --output out.jsonl", "no image or directory at missing.jpg"),
        ("images/0.png images it --output out.jsonl", "'images' is ambiguous"),
        ("images it", "add --output"),
        ("run it --output out.jsonl", "no image files"),
        ("images it --output out.jsonl --draw a.png", "cannot be used with --output"),
        ("images/0.png it --draw out.txt", "Use .png"),
        ("images/0.png " + "a," * 200, "tokens"),
        ("images/0.png \udcff", "Unicode"),
        ("--dataset recant_shape_val --output out.jsonl", "recant_shapes_val"),
        ("images/0.png it --draw images/0.png", "also an input"),
        ("images/0.png it --draw link.png", "also an input"),
        ("images/0.png it --masks images/é", "named like a mask"),
        ("masks/0-9.png it --masks masks", "also an input"),
        ("images it --output images/é/4.png", "also an input"),
        ("images it --output run/model_final.pth", "also an input"),
        ("--dataset in.jsonl --output run/model_final.pth", "also an input"),
        ("--dataset in.jsonl --output run/config.yaml", "also an input"),
        ("--dataset in.jsonl --output in.jsonl", "also an input"),
        ("--dataset in.jsonl --output images/0.png", "also an input"),
    ],
    ids=lambda value: ascii(value[:50]),
)
def test_invalid_arguments_give_one_line_and_change_no_file(arguments, message):
    Path("link.png").symlink_to("run/model_final.pth")
    shutil.copy("images/0.png", "images/é/2024-12.png")
    Path("masks").mkdir()
    Image.new("1", (8, 8)).save("masks/0-9.png")
    original_files = read_all_files()
    with pytest.raises(SystemExit, match=message) as exit_info:
        run_predict(*arguments.split())
    assert "\n" not in str(exit_info.value)
    assert read_all_files() == original_files
