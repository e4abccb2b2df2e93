"""Writers of small detection datasets in each format, and a runner for `recant generate`."""

import json
from pathlib import Path

from PIL import Image

from recant_d2.cli.main import main

HEIGHT, WIDTH = 100, 200
CLASSES = ["cat", "dog"]
BOXES = [("cat", (10, 20, 50, 60)), ("dog", (120, 10, 180, 90))]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT), "gray").save(path)
    return path


def write_yolo_image(image_path, label_path, boxes=BOXES, classes=CLASSES):
    write_image(image_path)
    lines = [
        f"{classes.index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
        f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
        for name, (x0, y0, x1, y1) in boxes
    ]
    return write_text(label_path, "".join(lines))


def write_voc_image(image_path, xml_path, boxes=BOXES, extra_tags=""):
    """The object at index i has its <bndbox> on line 4 + 2 * i."""
    write_image(image_path)
    objects = [
        f"<object><name>{name}</name>{extra_tags}\n<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
        for name, (x0, y0, x1, y1) in boxes
    ]
    return write_text(
        xml_path,
        f"<annotation><filename>{image_path.name}</filename>\n"
        f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>\n"
        f"{''.join(objects)}</annotation>\n",
    )


def build_coco(image_directory, boxes_by_image, classes=None):
    """Write N.png for each entry of `boxes_by_image`, and return the COCO file's content."""
    classes = classes or sorted({name for boxes in boxes_by_image for name, _ in boxes})
    images, annotations = [], []
    for image_id, boxes in enumerate(boxes_by_image):
        name = write_image(image_directory / f"{image_id}.png").name
        images.append({"id": image_id, "file_name": name, "height": HEIGHT, "width": WIDTH})
        for label, (x0, y0, x1, y1) in boxes:
            ids = {"id": len(annotations), "image_id": image_id}
            bbox = [x0, y0, x1 - x0, y1 - y0]
            annotations.append({**ids, "category_id": classes.index(label), "bbox": bbox})
    categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
    return {"images": images, "annotations": annotations, "categories": categories}


def write_coco(directory, boxes_by_image, classes=None):
    coco = build_coco(directory / "images", boxes_by_image, classes)
    return write_text(directory / "instances.json", json.dumps(coco))


def run_generate(source, output, *options):
    """Run the command, and return the rows that it wrote."""
    main(["generate", str(source), "--output", str(output), *map(str, options)])
    return [json.loads(line) for line in Path(output).read_text(encoding="utf-8").splitlines()]


def get_image_stems(rows):
    return sorted({Path(row["image"]).stem for row in rows})


def get_imported_boxes(rows):
    """Return {image stem: [(name, box), ...]} from the rows' `objects`."""
    return {
        Path(row["image"]).stem: [
            (name, tuple(box)) for name, boxes in row["objects"].items() for box in boxes
        ]
        for row in rows
        if "objects" in row
    }
