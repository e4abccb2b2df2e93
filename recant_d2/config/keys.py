"""The keys under RECANT. The defaults are the paper's model and recipe.

scripts/config_docs.py copies the comment above each key into docs/config.md.
"""

from detectron2.config import CfgNode

from ..records import DEFAULT_THRESHOLD
from .proposal_keys import add_proposal_config


def add_recant_config(cfg: CfgNode) -> None:
    """Add the RECANT node to the Detectron2 config `cfg`, in place. No other key changes."""
    if "RECANT" in cfg:
        return
    recant = cfg.RECANT = CfgNode()
    # The minimum score of a predicted box.
    recant.THRESHOLD = DEFAULT_THRESHOLD
    # The compute dtype: auto, fp32, bf16, fp16 or int8. auto is bf16 on hardware with native bf16,
    # otherwise fp32. int8 quantizes the ResNet for inference and feature extraction on an x86 CPU,
    # and trains in fp32.
    recant.PRECISION = "auto"
    # Also evaluate COCO's AP, with each expression counted as one image.
    recant.COCO_AP = False
    # Pad inputs to shape buckets, and compile `forward_tensors` with `torch.compile`, with CUDA
    # graphs on a GPU. Each shape takes minutes to compile.
    recant.COMPILE = False
    _add_data_config(recant)
    _add_encoder_config(recant)
    add_proposal_config(recant)
    _add_fusion_config(recant)
    _add_training_config(recant)


def _add_data_config(recant: CfgNode) -> None:
    # Datasets and sampling.
    data = recant.DATA = CfgNode()
    # The image directory, if the images are not beside the annotations or in COCO's directories.
    data.IMAGES = ""
    # Images are resized to this long side, in pixels.
    data.LONG_SIDE = 800
    # The number of expressions of one image that are sampled together and share a vision encoder
    # pass. 1 is the paper's sampling. With any value, each expression is sampled once per epoch.
    data.EXPRESSIONS_PER_PHOTO = 4
    # The number of no-target samples to add, as a fraction of the training set. Each pairs an image
    # with another image's expression, whose categories are absent according to the labels.
    data.SWAPPED_NEGATIVES = 0.0
    # The fraction of training images held out to calibrate the validity bias for `THRESHOLD`. No
    # image is held out if the fraction has fewer than 100 expressions.
    data.CALIBRATION_SHARE = 0.0

    # Training augmentation. It is disabled when the vision encoder is frozen.
    augment = recant.AUGMENT = CfgNode()
    # Reduce the long side by 32 pixels up to this many times. With aspect ratio grouping, a batch
    # shares one draw.
    augment.SHRINK_STEPS = 6
    # The maximum relative change of brightness, contrast and saturation, applied with probability
    # 0.8.
    augment.COLOUR_JITTER = 0.4
    # Crop the image for half of the expressions that contain no direction word. For datasets with
    # one target per expression.
    augment.CROP = False


def _add_encoder_config(recant: CfgNode) -> None:
    # The vision encoder: `MODEL.BACKBONE`, then a transformer encoder.
    vision = recant.VISION = CfgNode()
    # The name of a class in `VISION_ENCODER_REGISTRY`.
    vision.NAME = "VisionEncoder"
    # DETR's weights: a Hugging Face id, or a file in DETR's or transformers' layout. "" initializes
    # the encoder randomly.
    vision.PRETRAINED = "facebook/detr-resnet-50"
    # Freeze the vision encoder. Its features are then computed once and cached on disk.
    vision.FROZEN = False
    # The hidden dimension of the vision encoder.
    vision.WIDTH = 256
    # The number of transformer layers after the backbone.
    vision.LAYERS = 6
    # The number of attention heads in each vision encoder layer.
    vision.HEADS = 8
    # The feedforward dimension of each vision encoder layer.
    vision.FEEDFORWARD = 2048
    # The dropout probability in each vision encoder layer.
    vision.DROPOUT = 0.1

    # The text encoder.
    text = recant.TEXT = CfgNode()
    # The name of a class in `TEXT_ENCODER_REGISTRY`.
    text.NAME = "TextEncoder"
    # The Hugging Face id or directory of a BERT-like model. "" builds a small BERT with random
    # weights.
    text.PRETRAINED = "google-bert/bert-base-uncased"
    # Freeze the text encoder. Its training features are then computed once and cached in memory.
    text.FROZEN = False
    # The maximum number of tokens per expression. Dataset training and evaluation truncate longer
    # expressions, and the results count them.
    text.MAX_TOKENS = 40
    # The hidden dimension of the small BERT.
    text.WIDTH = 64
    # The number of layers of the small BERT.
    text.LAYERS = 1
    # The small BERT's vocabulary. Other words are split into characters. Training fills an empty
    # list from the training expressions.
    text.WORDS = []

    # Region-text similarity, for proposed tokens.
    regions = recant.REGIONS = CfgNode()
    # The frozen SigLIP model that scores each proposal against the expression. "" is none.
    regions.PRETRAINED = ""
    # The long side, in pixels, of the image that this model encodes.
    regions.LONG_SIDE = 288


def _add_fusion_config(recant: CfgNode) -> None:
    # The localization tokens.
    tokens = recant.TOKENS = CfgNode()
    # The registered token source: learned, selected or proposed.
    tokens.SOURCE = "learned"
    # The number of tokens, which is also the maximum number of boxes per expression.
    tokens.COUNT = 5
    # For selected tokens, the number of fusion layers that run before the selection.
    tokens.SELECT_AFTER = 2
    # For proposed tokens, the probability that training zeroes an image's proposal features. Their
    # classes, boxes and color histograms are kept.
    tokens.FEATURE_DROPOUT = 0.0
    # For proposed tokens, embed each proposal's rank within its class, by position and by size.
    tokens.RANK_FEATURES = False
    # For proposed tokens, embed the probability of each rank, which suits an uncertain detector.
    tokens.RANK_PROBABILITIES = False
    # For proposed tokens, the scale of the training noise on their boxes, scores and colors.
    tokens.NOISE = 0.0

    # The fusion encoder and the heads.
    fusion = recant.FUSION = CfgNode()
    # Freeze the fusion encoder, the heads and the calibration, to train only the mask head.
    fusion.FROZEN = False
    # The hidden dimension of the fusion encoder.
    fusion.WIDTH = 256
    # The number of fusion layers.
    fusion.LAYERS = 6
    # The number of attention heads in each fusion layer.
    fusion.HEADS = 8
    # The feedforward dimension of each fusion layer.
    fusion.FEEDFORWARD = 2048
    # The dropout probability in each fusion layer.
    fusion.DROPOUT = 0.1
    # Apply LayerNorm before each block instead of after it.
    fusion.PRE_NORM = False
    # Let the localization tokens attend to the visual tokens. Learned tokens require it.
    fusion.VISUAL_TOKENS = True
    # Scale and shift the visual tokens by the expression's features (FiLM).
    fusion.MODULATE = False
    # Add position embeddings to the visual tokens, not only to the attention queries and keys.
    fusion.ADD_POSITIONS = False
    # Bias the attention between tokens by the relative geometry of their reference boxes.
    fusion.GEOMETRY = False
    # Predict the number of targets. The score of the token ranked k is then the probability of k or
    # more targets.
    fusion.COUNT_HEAD = False

    # The mask head, enabled by `MODEL.MASK_ON`.
    masks = recant.MASKS = CfgNode()
    # The number of channels at the coarsest scale. It halves at each finer scale.
    masks.WIDTH = 256
    # Give the upsampler each token's box as an additional input.
    masks.BOX_PRIOR = False


def _add_training_config(recant: CfgNode) -> None:
    # The loss terms.
    loss = recant.LOSS = CfgNode()
    # The weight of the validity cross-entropy, in the loss and the matching cost.
    loss.VALIDITY = 1.0
    # The weight of the boxes' L1 distance, in the loss and the matching cost.
    loss.L1 = 5.0
    # The weight of the boxes' GIoU loss, in the loss and the matching cost.
    loss.GIOU = 2.0
    # The weight of the masks' focal loss.
    loss.FOCAL = 1.0
    # The weight of the masks' Dice loss.
    loss.DICE = 1.0
    # For selected tokens, the weight of the set loss on every visual token's score and box.
    loss.SELECTION = 1.0
    # The weight of the cross-entropy over tokens that ranks targets above the other tokens.
    loss.RANKING = 0.0
    # The weight of the count head's cross-entropy.
    loss.COUNT = 1.0
    # Apply the loss after every fusion layer, not only after the last.
    loss.EVERY_LAYER = False

    # The optimizer and the schedule.
    solver = recant.SOLVER = CfgNode()
    # adamw or muon. With muon, a small model needs far fewer samples.
    solver.OPTIMIZER = "adamw"
    # The number of epochs, used when `SOLVER.MAX_ITER` is 0.
    solver.EPOCHS = 90.0
    # The minimum number of iterations, used when `SOLVER.MAX_ITER` is 0.
    solver.LEAST_STEPS = 1
    # The epochs after which the learning rate is multiplied by `SOLVER.GAMMA`, used when
    # `SOLVER.STEPS` is empty.
    solver.DROP_EPOCHS = (60,)
    # The learning rate of the vision and text encoders, as a multiple of `SOLVER.BASE_LR`.
    solver.STREAM_LR_FACTOR = 0.1
    # The learning rate of the mask head, as a multiple of `SOLVER.BASE_LR`.
    solver.MASK_LR_FACTOR = 1.0
    # The number of micro-batches per process and iteration, to reduce memory. A CPU uses more if a
    # micro-batch would exceed four images of 800 pixels.
    solver.ACCUMULATE = 1
    # The number of periodic checkpoints kept on disk, besides the best and the final one.
    solver.KEEP_CHECKPOINTS = 2
