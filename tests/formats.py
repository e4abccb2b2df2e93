"""A small dataset in each format, with the quirks of the real files, and images to match."""

import json
import pickle
import pickletools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from recant_d2.utils.rle import encode_bitmap

HEIGHT, WIDTH = 96, 128
IMAGE_NAMES = {9: "COCO_train2014_000000000009.jpg", 42: "COCO_val2014_000000000042.jpg"}
CATEGORIES = {1: "dog", 2: "person", 3: "kite"}
DOG, OTHER_DOG, CROWD = 1, 2, 3
KITES = list(range(10, 25))
OBJECTS = {  # id: (image_id, category, [x, y, w, h])
    DOG: (9, 1, [8, 10, 30, 40]),
    OTHER_DOG: (9, 1, [50, 12, 28, 36]),
    CROWD: (9, 2, [20, 60, 90, 30]),
    **{k: (42, 3, [4 + 24 * (k % 5), 4 + 30 * (k // 5 - 2), 20, 24]) for k in KITES},
}


def get_xyxy_box(object_id):
    x, y, w, h = OBJECTS[object_id][2]
    return [x, y, x + w, y + h]


def build_bitmap(box, height=HEIGHT, width=WIDTH):
    mask = np.zeros((height, width), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 1
    return mask


def build_polygon(box):
    x0, y0, x1, y1 = box
    return [[x0, y0, x1, y0, x1, y1, x0, y1]]


def encode_uncompressed_rle(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
    return {"size": list(mask.shape), "counts": np.diff(edges, prepend=0).tolist()}


def build_segmentation(object_id):
    """Each of COCO's three forms, and a polygon too short to have an area."""
    box = get_xyxy_box(object_id)
    if object_id == CROWD:
        return encode_uncompressed_rle(build_bitmap(box))
    if object_id == OTHER_DOG:
        return encode_bitmap(build_bitmap(box))
    return build_polygon(box) + [[1, 1, 2, 2]] * (object_id == DOG)


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return str(path)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_images(directory, names=IMAGE_NAMES):
    directory.mkdir(parents=True, exist_ok=True)
    for image_id, name in names.items():
        image = Image.new("RGB", (WIDTH, HEIGHT), "white")
        for object_id, (object_image_id, category, _) in OBJECTS.items():
            if object_image_id == image_id:
                image.paste(["brown", "blue", "red"][category - 1], get_xyxy_box(object_id))
        image.save(directory / name)


def build_coco_annotation(object_id):
    image_id, category, box = OBJECTS[object_id]
    return {
        "id": object_id,
        "image_id": image_id,
        "category_id": category,
        "bbox": box,
        "iscrowd": int(object_id == CROWD),
        "segmentation": build_segmentation(object_id),
    }


def build_coco_image(image_id):
    return {"id": image_id, "file_name": IMAGE_NAMES[image_id], "height": HEIGHT, "width": WIDTH}


def build_refs(*rows):
    """Build refs from (split, image_id, ann_id, texts, other fields). Sentence ids start at 100."""
    sentence_ids = iter(range(100, 1000))
    return [
        {
            "ref_id": ref_id,
            "split": split,
            "image_id": image_id,
            "file_name": IMAGE_NAMES[image_id].replace(".jpg", f"_{ref_id}.jpg"),
            "ann_id": ann_id,
            "sentences": [
                {"sent_id": next(sentence_ids), "raw": t, "sent": t.lower(), "tokens": t.split()}
                for t in texts
            ],
            **fields,
        }
        for ref_id, (split, image_id, ann_id, texts, fields) in enumerate(rows)
    ]


def dump_python2_pickle(content):
    """Protocol 2, with every string as Python 2's `str`: bytes with no encoding."""
    data = bytearray(pickle.dumps(content, protocol=2))
    for opcode, _, position in pickletools.genops(bytes(data)):
        if opcode.name == "BINUNICODE":
            data[position] = ord(pickle.BINSTRING)
    return bytes(data)


def write_refer(directory, files):
    instances = {
        "images": [build_coco_image(image_id) for image_id in IMAGE_NAMES],
        "annotations": [build_coco_annotation(object_id) for object_id in OBJECTS],
        "categories": [{"id": entry_id, "name": name} for entry_id, name in CATEGORIES.items()],
    }
    write_json(directory / "instances.json", instances)
    for name, content in files.items():
        if name.endswith(".p"):
            (directory / name).write_bytes(dump_python2_pickle(content))
        else:
            write_json(directory / name, content)
    return directory


CLASSIC_REFS = build_refs(
    ("train", 9, DOG, ["left dog", "the dog by the café"], {}),
    ("train", 42, KITES[0], ["top left kite"], {}),
    *((split, 9, OTHER_DOG, ["right dog"], {}) for split in ("val", "testA", "testB")),
)
UMD_REFS = build_refs(
    *((split, 9, DOG, ["a brown dog"], {}) for split in ("train", "train", "val", "test"))
)
GENERALIZED_REFS = build_refs(
    ("train", 9, [DOG, OTHER_DOG], ["Both dogs", "Both dogs"], {}),
    ("train", 9, DOG, ["left dog"], {}),
    ("train", 9, [-1], ["the cat"], {"no_target": True, "category_id": [-1]}),
    ("train", 9, [OTHER_DOG], [], {}),
    ("train", 9, [CROWD], ["the crowd"], {}),
    ("train", 42, KITES[:14], ["all kites but the last"], {}),
    *((split, 42, [-1], ["a dog"], {}) for split in ("val", "testA", "testB")),
)
REFZOM_REFS = build_refs(
    ("train", 9, [DOG], ["a cat"], {"source": "zero"}),
    ("train", 42, [], ["a dog"], {}),
    ("train", 9, DOG, ["left dog"], {"source": "one"}),
    ("train", 42, KITES[:3], ["three kites"], {"source": "many"}),
    ("test", 9, [], ["a cat"], {"source": "zero"}),
)


def write_refcoco(root):
    write_images(root / "images")
    return f"{write_refer(root / 'refcoco', {'refs(unc).p': CLASSIC_REFS})}:train"


def write_refcocog(root):
    write_images(root / "images")
    directory = write_refer(
        root / "refcocog", {"refs(google).p": CLASSIC_REFS[:3], "refs(umd).p": UMD_REFS}
    )
    return f"{directory / 'refs(google).p'}:train"


def write_grefcoco_json(root):
    """With COCO 2017's names for the images."""
    write_images(
        root / "grefcoco" / "images", {image_id: f"{image_id:012d}.jpg" for image_id in IMAGE_NAMES}
    )
    return f"{write_refer(root / 'grefcoco', {'grefs(unc).json': GENERALIZED_REFS})}:train"


def write_grefcoco_pickle(root):
    write_images(root / "images")
    return f"{write_refer(root / 'grefcoco', {'grefs(unc).p': GENERALIZED_REFS})}:train"


def write_refzom(root):
    write_images(root / "images" / "train2014", {9: IMAGE_NAMES[9]})
    write_images(root / "images" / "val2014", {42: IMAGE_NAMES[42]})
    return f"{write_refer(root / 'refzom', {'Ref-ZOM(final).p': REFZOM_REFS})}:train"


QUESTIONS = [(9, "the dogs", [DOG, OTHER_DOG]), (9, "the cat", []), (42, "every kite", KITES)]


def write_vqd(root):
    write_images(root / "images")
    rows = [
        {
            **build_coco_image(image_id),
            "image_id": image_id,
            "question": f"Show me {text}.",
            "question_id": entry_id,
            "question_type": "simple",
            "gtbox": [OBJECTS[i][2] for i in ids] or [[]],
            "split": "train",
        }
        for entry_id, (image_id, text, ids) in enumerate(QUESTIONS, start=100)
    ]
    write_json(root / "vqd" / "val.json", rows[:2])
    return write_json(root / "vqd" / "train.json", rows)


def write_mdetr(root):
    write_images(root / "images")
    no_target_marker = {"id": -1, "category_id": -1, "bbox": [0, 0, 0, 0]}
    images, annotations = [], []
    for entry_id, (image_id, text, ids) in enumerate(QUESTIONS, start=100):
        images.append(
            {**build_coco_image(image_id), "id": entry_id, "original_id": image_id, "caption": text}
        )
        annotations += [
            o | {"image_id": entry_id}
            for o in [*map(build_coco_annotation, ids)] or [no_target_marker]
        ]
    content = {"images": images, "annotations": annotations, "categories": []}
    return write_json(root / "mdetr" / "finetune_grefcoco_val.json", content)


def write_jsonl(root):
    """As Windows saves it: a byte-order mark, CRLF, blank lines and backslashes."""
    write_images(root / "images", {9: "été 9.jpg", 42: "été 42.jpg"})
    rows = [
        {
            "image": f"images\\été {image_id}.jpg",
            "expression": f"{text} près du café",
            "boxes": [get_xyxy_box(i) for i in ids],
            "masks": [build_segmentation(i) for i in ids],
            "kind": "category" if ids else "absent",
            "note": "another field",
        }
        for image_id, text, ids in QUESTIONS
    ]
    text = "".join(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in rows)
    (root / "rows.jsonl").write_bytes(text.encode("utf-8-sig"))
    return str(root / "rows.jsonl")


def write_odvg(root):
    write_images(root / "images")
    rows = [
        {
            "filename": IMAGE_NAMES[image_id],
            "height": HEIGHT,
            "width": WIDTH,
            "grounding": {
                "caption": text,
                "regions": [{"bbox": get_xyxy_box(i), "phrase": text} for i in ids],
            },
        }
        for image_id, text, ids in QUESTIONS
    ]
    return write_rows(root / "train_vg.json", rows)


# Each function writes under a directory and returns the dataset's name. Only VQD has no masks.
FORMATS: dict[str, Callable[[Path], str]] = {
    "refcoco": write_refcoco,
    "refcocog": write_refcocog,
    "grefcoco_json": write_grefcoco_json,
    "grefcoco_pickle": write_grefcoco_pickle,
    "refzom": write_refzom,
    "vqd": write_vqd,
    "mdetr": write_mdetr,
    "jsonl": write_jsonl,
}
