import pytest
from PIL import Image

from tests.generate_factories import (
    BOXES,
    get_image_stems,
    get_imported_boxes,
    run_generate,
    write_image,
    write_text,
    write_yolo_image,
)

NAMES = "names: [cat, dog]\n"


def write_dataset(root, images="{}/images", labels="{}/labels", config=None):
    """Write image `a` in the train split and `b` in the valid split."""
    for split, stem in (("train", "a"), ("valid", "b")):
        write_yolo_image(
            root / images.format(split) / f"{stem}.png", root / labels.format(split) / f"{stem}.txt"
        )
    write_text(root / "data.yaml", config or f"train: train/images\nval: valid/images\n{NAMES}")


@pytest.mark.parametrize(
    ("images", "labels", "config"),
    [
        ("{}/images", "{}/labels", "train: ../train/images\nval: ../valid/images\ntest: ../test/a"),
        ("{}/images", "{}/labels", "train: /home/x/d/train/images\nval: /home/x/d/valid/images"),
        ("{}/images", "{}/labels", "train: C:\\d\\train\\images\\\nval: C:\\d\\valid\\images"),
        ("images/{}", "labels/{}", "path: ../datasets/d\ntrain: images/train\nval: images/valid"),
        ("images/{}", "labels/{}", "path: .\ntrain: [images/train]\nval: [images/valid]\ntest:"),
        ("images/{}", "labels/{}", "train: images\nval: images/valid"),
        ("d/images/{}", "d/labels/{}", "path: /x/d\ntrain: images/train\nval: images/valid"),
        ("images/{}", "labels/{}", ""),
        ("{}", "{}", "train: train\nval: valid"),
    ],
)
def test_layouts_keep_splits_apart(root, output, images, labels, config):
    write_dataset(root, images, labels, f"{config}\n{NAMES}")
    for source in (root, root / "data.yaml"):
        assert get_imported_boxes(run_generate(source, output)) == {"a": BOXES}
    assert get_imported_boxes(run_generate(root, output, "--split", "valid")) == {"b": BOXES}


@pytest.mark.parametrize("has_config", [True, False])
def test_image_lists_define_the_splits(root, output, has_config):
    write_dataset(root, "images", "labels", f"train: train.txt\nval: val.txt\n{NAMES}")
    write_text(root / "train.txt", "./images/a.png\r\n\r\n")
    write_text(root / "val.txt", "/content/data/images/b.png\nimages/missing.png\n")
    if not has_config:
        (root / "data.yaml").unlink()
        write_text(root / "obj.names", "cat\ndog\n")
    assert get_image_stems(run_generate(root, output)) == ["a"]
    with pytest.raises(SystemExit, match=r"val\.txt, line 2: there is no image"):
        run_generate(root, output, "--split", "val")


def test_split_directory_uses_its_parents_class_names(root, output):
    write_dataset(root)
    for options in ((), ("--split", "val")):
        assert get_imported_boxes(run_generate(root / "valid", output, *options)) == {"b": BOXES}


def test_missing_split_is_not_replaced_by_other_images(root, output):
    write_dataset(root, "images", "labels")
    with pytest.raises(SystemExit, match="`train` is train/images, which is not under"):
        run_generate(root, output)


def test_class_names_come_from_the_names_option_without_a_config(root, output, tmp_path):
    write_yolo_image(root / "a.png", root / "a.txt")
    with pytest.raises(SystemExit, match="no class names"):
        run_generate(root, output)
    names = write_text(tmp_path / "names.yaml", "0: cat\n1: dog\n")
    assert get_imported_boxes(run_generate(root, output, "--names", names)) == {"a": BOXES}


def test_class_names_are_never_booleans(root, output):
    write_dataset(root, config="train: train/images\nnames:\n  1: no\n  0: yes\n")
    rows = run_generate(root, output)
    assert rows[0]["photo_categories"] == ["no", "yes"]


def test_polygon_gives_a_box_and_a_mask(root, output):
    write_dataset(root)
    write_text(root / "train/labels/a.txt", "\ufeff1 0.1 0.2 0.5 0.2 0.3 0.8\r\n")
    row = next(row for row in run_generate(root, output) if row["boxes"])
    assert (row["boxes"], row["masks"]) == ([[20, 20, 100, 80]], [[[20, 20, 100, 20, 60, 80]]])
    assert not any("masks" in row for row in run_generate(root, output, "--no-masks"))


def test_keypoints_are_not_read_as_a_polygon(root, output):
    write_dataset(root, config=f"train: train/images\nkpt_shape: [2, 2]\n{NAMES}")
    write_text(root / "train/labels/a.txt", "0 0.5 0.5 0.2 0.2 0.45 0.45 0.55 0.55")
    assert get_imported_boxes(run_generate(root, output)) == {"a": [("cat", (80, 40, 120, 60))]}


def test_coordinates_follow_the_exif_orientation(root, output):
    write_yolo_image(root / "a.jpg", root / "a.txt", BOXES[:1])
    write_text(root / "classes.txt", "cat\ndog")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(root / "a.jpg", exif=exif)
    assert get_imported_boxes(run_generate(root, output)) == {"a": BOXES[:1]}


def test_unpaired_files_are_reported(root, output, capsys):
    write_dataset(root)
    write_image(root / "train/images/background.png")
    write_text(root / "train/labels/orphan.txt", "0 0.5 0.5 0.2 0.2")
    write_text(root / "train/labels/classes.txt", "cat\ndog")
    assert get_imported_boxes(run_generate(root, output)) == {"a": BOXES, "background": []}
    printed = capsys.readouterr().out
    assert "background: background.png." in printed and "skipped: orphan.txt." in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.2 0.2", "class index 2 is out of range"),
        ("-1 0.5 0.5 0.2 0.2", "class index -1 is out of range"),
        ("0.5 0.5 0.5 0.2 0.2", "class index 0.5 is out of range"),
        ("0 1.4 0.5 0.2 0.2", r"the box .* is outside"),
        ("0 0.95 0.5 0.3 0.2", r"the box .* is partly outside"),
        ("0 50 40 20 20", "the coordinate 50 is outside"),
        ("0 0.5 0.5 -0.2 0.2", "the box has a negative"),
        ("0 0.5 0.5 0.2", ".* is not `class"),
        ("0 0.5 0.5 0.2 0.2 0.9", ".* is not `class"),
        ("0 0.5 nan 0.2 0.2", ".* is not `class"),
        ("cat 0.5 0.5 0.2 0.2", ".* is not `class"),
    ],
)
def test_invalid_line_is_reported_with_its_location(root, output, line, message):
    write_dataset(root)
    write_text(root / "train/labels/a.txt", f"0 0.5 0.5 0.2 0.2\n\n{line}\n")
    with pytest.raises(SystemExit, match=rf"a\.txt, line 3: {message}"):
        run_generate(root, output)
    assert not output.exists()


@pytest.mark.parametrize(("center_x", "options"), [(0.905, ()), (0.99, ("--clip-boxes",))])
def test_overhang_is_clipped_if_slight_or_requested(root, output, center_x, options):
    write_dataset(root)
    write_text(root / "train/labels/a.txt", f"0 {center_x} 0.5 0.2 0.2\n0 0.2 0.5 0.2 0.2")
    [(_, box), _] = get_imported_boxes(run_generate(root, output, *options))["a"]
    assert box == pytest.approx((200 * center_x - 20, 40, 200, 60))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("train: train/images\nnames: [cat, dog\n", r"data\.yaml, line 3: invalid YAML"),
        (f"train: train/images\nnc: 3\n{NAMES}", "`nc` is 3, but `names` has 2"),
        ("train: train/images\nnames: cat", "`names` must list"),
        (f"val: valid/images\n{NAMES}", "no images in a split 'train'"),
    ],
)
def test_invalid_config_is_reported(root, output, config, message):
    write_dataset(root, config=config)
    with pytest.raises(SystemExit, match=message):
        run_generate(root, output)


def test_label_file_in_another_format_is_refused(root, output):
    write_dataset(root)
    write_image(root / "train/images/c.png")
    write_text(root / "train/labels/c.json", "{}")
    with pytest.raises(SystemExit, match=r"c\.json, line 1: unknown label format"):
        run_generate(root, output)
