from random import Random

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from recant_d2.data.generate.shapes import FORMS, _render_scene, _sample_scene
from tests.generate_factories import run_generate, write_text
from tests.proposal_factories import RETINANET_CONFIG, read_pixels


@pytest.fixture(scope="session")
def shapes_yolo(tmp_path_factory):
    """A YOLO directory of shapes, and each split's {image path: (xyxy boxes, labels)}."""
    directory, rng = tmp_path_factory.mktemp("yolo"), Random(0)
    write_text(
        directory / "data.yaml", f"train: train/images\nval: val/images\nnames: {list(FORMS)}"
    )
    splits = {"train": {}, "val": {}}
    for index in range(128):
        scene, split = _sample_scene(rng), "val" if index < 8 else "train"
        path = directory / split / "images" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        _render_scene(scene).save(path)
        boxes = torch.tensor([obj.box for obj in scene.objects])
        labels = torch.tensor([FORMS.index(obj.names[0]) for obj in scene.objects])
        splits[split][path] = boxes, labels
        lines = [
            f"{label} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n"
            for label, (x0, y0, x1, y1) in zip(labels.tolist(), (boxes / 128).tolist(), strict=True)
        ]
        write_text(directory / split / "labels" / f"{index}.txt", "".join(lines))
    return directory, splits


@pytest.fixture(scope="session")
def shapes_expressions(shapes_yolo, tmp_path_factory):
    """The paths of train.jsonl and val.jsonl, as `recant generate` writes them."""
    directory = tmp_path_factory.mktemp("expressions")
    paths = [directory / f"{split}.jsonl" for split in ("train", "val")]
    for path in paths:
        run_generate(shapes_yolo[0], path, "--per-photo", 10)
    return [str(path) for path in paths]


@pytest.fixture(scope="session")
def retinanet_files(shapes_yolo, tmp_path_factory):
    """The config and weights of a Detectron2 RetinaNet that is trained briefly on the shapes."""
    directory = tmp_path_factory.mktemp("retinanet")
    cfg = get_cfg()
    cfg.merge_from_file(str(write_text(directory / "config.yaml", RETINANET_CONFIG)))
    torch.manual_seed(0)
    model, rng = build_model(cfg), Random(0)
    samples = [
        {
            "image": read_pixels(path).flip(0),
            "instances": Instances((128, 128), gt_boxes=Boxes(boxes), gt_classes=labels),
        }
        for path, (boxes, labels) in shapes_yolo[1]["train"].items()
    ]
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.004, total_steps=300)
    with EventStorage():
        for _ in range(scheduler.total_steps):
            optimizer.zero_grad()
            sum(model(rng.sample(samples, 4)).values()).backward()
            optimizer.step()
            scheduler.step()
    DetectionCheckpointer(model, str(directory), optimizer=optimizer).save("model_final")
    return str(directory / "config.yaml"), str(directory / "model_final.pth")


@pytest.fixture(scope="session")
def dinov2_directory(tmp_path_factory):
    """A small DINOv2 with random weights."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("dinov2")
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(directory)
    return str(directory)
