import pytest
import yaml

from recant_d2.config import load_config, parse_config
from recant_d2.config.loading import CONFIG_DIRECTORY, MAIN_BRANCH_DEFAULTS, dump_config
from recant_d2.config.nodes import flatten_config, set_value
from recant_d2.config.validation import describe_invalid_values, describe_unsupported_keys
from recant_d2.errors import RecantError


def test_grec_config_has_the_papers_recipe():
    cfg = load_config("configs/grec_r50.yaml")
    recant, solver = cfg.RECANT, cfg.SOLVER
    assert (solver.IMS_PER_BATCH, solver.BASE_LR, solver.WEIGHT_DECAY) == (64, 1e-4, 1e-4)
    assert (recant.SOLVER.EPOCHS, recant.SOLVER.DROP_EPOCHS, solver.GAMMA) == (90, (60,), 0.1)
    assert (recant.DATA.LONG_SIDE, recant.TEXT.MAX_TOKENS, recant.THRESHOLD) == (800, 40, 0.7)
    assert (recant.TOKENS.SOURCE, recant.TOKENS.COUNT, recant.FUSION.LAYERS) == ("learned", 5, 6)


@pytest.mark.parametrize(
    ("name", "tokens", "epochs", "crops", "pretrained"),
    [
        ("refzom_r50", 10, 90, False, "facebook/detr-resnet-50"),
        ("vqd_r50", 10, 40, False, "facebook/detr-resnet-50"),
        ("refcoco_r50", 1, 180, True, "weights/detr-r50-unc.pth"),
        ("refcoco+_r50", 1, 180, True, "weights/detr-r50-unc.pth"),
        ("refcocog_r50", 1, 180, True, "weights/detr-r50-gref.pth"),
        ("gres_r50", 5, 25, False, "weights/detr-r50-unc.pth"),
        ("grec_r50_proposals", 32, 15, False, "weights/detr-r50-unc.pth"),
    ],
)
def test_other_experiment_configs(name, tokens, epochs, crops, pretrained):
    recant = load_config(f"{name}.yaml").RECANT
    actual = (
        recant.TOKENS.COUNT,
        recant.SOLVER.EPOCHS,
        recant.AUGMENT.CROP,
        recant.VISION.PRETRAINED,
    )
    assert actual == (tokens, epochs, crops, pretrained)


def test_values_are_coerced_to_the_defaults_type():
    overrides = ["RECANT.LOSS.L1", "0", "OUTPUT_DIR", "2024", "DATASETS.TEST", "['a']"]
    cfg = load_config("base.yaml", overrides + ["MODEL.WEIGHTS", '""', "SOLVER.BASE_LR", "1e-3"])
    assert (cfg.RECANT.LOSS.L1, cfg.OUTPUT_DIR, cfg.DATASETS.TEST) == (0.0, "2024", ("a",))
    assert (cfg.MODEL.WEIGHTS, cfg.SOLVER.BASE_LR) == ("", 0.001)


@pytest.mark.parametrize(
    ("file", "overrides", "message"),
    [
        ("base.yaml", ["SOLVER.MAX_ITERS", "5"], r"Did you mean SOLVER.MAX_ITER\?"),
        ("base.yaml", ["SOLVER.MAX_ITER", "many"], "takes a value like"),
        ("base.yaml", ["DATASETS.TRAIN", "mine.jsonl"], r'\("name",\)'),
        ("base.yaml", ["SEED"], "left over"),
        ("quick/shape.yaml", [], "Did you mean quick/shapes.yaml"),
    ],
)
def test_invalid_override_or_name_is_reported(file, overrides, message):
    with pytest.raises(RecantError, match=message):
        load_config(file, overrides)


def test_windows_file_is_read_and_its_errors_are_reported(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_bytes("\ufeffRECANT:\r\n  THRESHOLD: 0.5  # café\r\n".encode())
    assert load_config(file).RECANT.THRESHOLD == 0.5
    file.write_text("RECANT:\n  TRESHOLD: 0.5\n")
    with pytest.raises(RecantError, match=r"Did you mean RECANT\.THRESHOLD"):
        load_config(file)
    file.write_text("RECANT: [")
    with pytest.raises(RecantError, match="not a YAML config"):
        load_config(file)


def test_stored_config_keeps_unknown_keys_and_gets_missing_defaults():
    cfg = parse_config("HOST: {DEPTH: 3}\nRECANT: {THRESHOLD: 0.4}")
    assert (cfg.HOST.DEPTH, cfg.RECANT.THRESHOLD, cfg.RECANT.TOKENS.COUNT) == (3, 0.4, 5)


def test_repeated_sections_are_merged(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "RECANT:\n  VISION: &size {WIDTH: 32, HEADS: 2}\nSOLVER:\n"
        "RECANT:\n  VISION: {LAYERS: 1}\n  FUSION: {<<: *size, HEADS: 4}\n"
    )
    vision, fusion = (load_config(file).RECANT[name] for name in ("VISION", "FUSION"))
    assert (vision.WIDTH, vision.LAYERS, fusion.WIDTH, fusion.HEADS) == (32, 1, 32, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SOLVER: {BASE_LR: 0.1}\nSOLVER: {BASE_LR: 0.2}", "line 2: SOLVER.BASE_LR is set to both"),
        ("_BASE_: mine.yaml", "inherits from itself"),
        ("_BASE_: absent.yaml", "absent.yaml cannot be read"),
        ("", "not a YAML config"),
    ],
)
def test_ambiguous_or_incomplete_file_is_refused(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(RecantError, match=message):
        load_config(tmp_path / "mine.yaml")


def test_home_directory_is_expanded_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.yaml").write_text("OUTPUT_DIR: ~/x")
    keys = ["MODEL.WEIGHTS", "RECANT.DATA.IMAGES", "RECANT.TEXT.PRETRAINED"]
    cfg = load_config("~/mine.yaml", [item for key in keys for item in (key, "~/x")])
    values = dict(flatten_config(cfg))
    assert {values[key] for key in [*keys, "OUTPUT_DIR"]} == {str(tmp_path / "x")}


def test_config_from_detectron2s_main_branch_is_portable(tmp_path):
    cfg = load_config("custom.yaml")
    expected_text = dump_config(cfg)
    for key, value in MAIN_BRANCH_DEFAULTS.items():
        set_value(cfg, key, value)
    (tmp_path / "config.yaml").write_text(cfg.dump())
    loaded = load_config(tmp_path / "config.yaml")
    assert not list(describe_unsupported_keys(loaded))
    assert yaml.safe_load(dump_config(loaded)) == yaml.safe_load(expected_text)


def test_shipped_configs_are_valid():
    for path in CONFIG_DIRECTORY.rglob("*.yaml"):
        cfg = load_config(path)
        assert [*describe_invalid_values(cfg), *describe_unsupported_keys(cfg)] == []


@pytest.mark.parametrize(
    ("key", "value", "alternative"),
    [
        ("SOLVER.AMP.ENABLED", True, "RECANT.PRECISION"),
        ("FLOAT32_PRECISION", "high", "RECANT.PRECISION"),
        ("SOLVER.MOMENTUM", 0.5, "RECANT.SOLVER.OPTIMIZER"),
        ("DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler", "EXPRESSIONS_PER_PHOTO"),
        ("DATALOADER.FILTER_EMPTY_ANNOTATIONS", True, "DATASETS.TRAIN"),
        ("INPUT.MIN_SIZE_TRAIN", (640,), "RECANT.DATA.LONG_SIDE"),
        ("INPUT.MAX_SIZE_TEST", 640, "RECANT.DATA.LONG_SIDE"),
        ("INPUT.CROP.ENABLED", True, "RECANT.AUGMENT.CROP"),
        ("INPUT.RANDOM_FLIP", "horizontal", "RECANT.AUGMENT"),
        ("TEST.AUG.ENABLED", True, "RECANT.DATA.LONG_SIDE"),
        ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.5, "RECANT.THRESHOLD"),
        ("VIS_PERIOD", 10, "build_hooks"),
    ],
)
def test_unsupported_key_names_its_alternative(key, value, alternative):
    [message] = describe_unsupported_keys(load_config("custom.yaml", [key, value]))
    assert message.startswith(key)
    assert alternative in message
