"""The models that this project is timed against. Their weights are random."""

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from scipy.optimize import linear_sum_assignment
from torch import nn
from torchvision.models import resnet50
from torchvision.ops import FrozenBatchNorm2d, box_convert, generalized_box_iou

BERT = "google-bert/bert-base-uncased"
NUM_QUERIES, MAX_TOKENS, THRESHOLD = 5, 40, 0.7


def read_normalized_image(path, long_side):
    """Return a (3, H, W) float tensor with this `long_side`."""
    image = Image.open(path).convert("RGB")
    size = [round(side * long_side / max(image.size)) for side in image.size]
    array = np.array(image.resize(size, Image.Resampling.BILINEAR))
    return (torch.from_numpy(array).permute(2, 0, 1) / 255 - 0.45) / 0.225


def build_encoder(num_layers):
    layer = nn.TransformerEncoderLayer(256, 8, 2048, batch_first=True)
    return nn.TransformerEncoder(layer, num_layers, enable_nested_tensor=False)


def build_mlp(output_dim):
    hidden = [nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(256, output_dim))


class Baseline(nn.Module):
    """The paper's model from stock modules, with inputs prepared as TransVG's code does.

    Each pair has its own vision pass, and is padded to a square of `long_side` and to 40 tokens.
    `language_model` gives only the tokenizer and the architecture.
    """

    def __init__(self, language_model=BERT, long_side=800, num_layers=6):
        super().__init__()
        self.long_side = long_side
        layers = list(resnet50(norm_layer=FrozenBatchNorm2d).children())[:-2]
        self.backbone = nn.Sequential(*layers, nn.Conv2d(2048, 256, 1))
        self.backbone[:5].requires_grad_(False)  # through res2, as in DETR
        self.vision, self.fusion = build_encoder(num_layers), build_encoder(num_layers)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(language_model)
        config = transformers.BertConfig.from_pretrained(language_model)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        self.visual_projection = nn.Linear(256, 256)
        self.text_projection = nn.Linear(config.hidden_size, 256)
        self.tokens = nn.Parameter(torch.randn(NUM_QUERIES, 256))
        sequence_length = NUM_QUERIES + MAX_TOKENS + (long_side // 32) ** 2
        self.positions = nn.Parameter(torch.randn(sequence_length, 256))
        self.box, self.validity = build_mlp(4), build_mlp(2)

    def preprocess(self, paths, expressions):
        """Return the arguments of `forward`, on the model's device."""
        side, device = self.long_side, self.tokens.device
        images, padding = torch.zeros(len(paths), 3, side, side), torch.ones(len(paths), side, side)
        for index, path in enumerate(paths):
            image = read_normalized_image(path, side)
            images[index, :, : image.shape[1], : image.shape[2]] = image
            padding[index, : image.shape[1], : image.shape[2]] = 0
        options = {"padding": "max_length", "max_length": MAX_TOKENS, "truncation": True}
        text = self.tokenizer(expressions, return_tensors="pt", **options)
        padding = padding[:, ::32, ::32].flatten(1).bool()
        return images.to(device), padding.to(device), text.to(device)

    def forward(self, images, padding, text):
        """Return (B, 5, 4) boxes and (B, 5, 2) validity logits."""
        visual = self.backbone(images).flatten(2).transpose(1, 2)
        visual = visual + self.positions[NUM_QUERIES + MAX_TOKENS :]
        visual = self.vision(visual, src_key_padding_mask=padding)
        words = self.text_projection(self.bert(**text).last_hidden_state)
        tokens = self.tokens.expand(len(images), -1, -1)
        sequence = torch.cat([tokens, words, self.visual_projection(visual)], dim=1)
        padding = F.pad(torch.cat([text.attention_mask == 0, padding], dim=1), (NUM_QUERIES, 0))
        states = self.fusion(sequence + self.positions, src_key_padding_mask=padding)
        states = states[:, :NUM_QUERIES]
        return self.box(states).float().sigmoid(), self.validity(states).float()

    @torch.no_grad()
    def predict(self, inputs):
        boxes, logits = self(*inputs)
        return boxes[logits.softmax(-1)[..., 1] >= THRESHOLD].cpu()

    def compute_loss(self, inputs, batch_targets):
        """`batch_targets` has (M, 4) normalized CXCYWH boxes for each pair."""
        boxes, logits = self(*inputs)
        targets, counts = torch.cat(batch_targets), list(map(len, batch_targets))
        # As in DETR's matcher: one cost matrix for the batch, and one copy to the host.
        corners = (box_convert(x, "cxcywh", "xyxy") for x in (boxes.flatten(0, 1), targets))
        giou = generalized_box_iou(*corners).unflatten(0, boxes.shape[:2])
        cost = 5 * (boxes[:, :, None] - targets).abs().sum(-1) + 2 * (1 - giou)
        blocks = (cost - logits.softmax(-1)[..., 1:]).detach().cpu().split(counts, -1)
        matches = [
            (sample, token, sum(counts[:sample]) + target)
            for sample, block in enumerate(blocks)
            for token, target in zip(*linear_sum_assignment(block[sample]), strict=True)
        ]
        samples, tokens, columns = (
            torch.tensor(matches, dtype=torch.long).view(-1, 3).T.to(boxes.device)
        )
        valid = torch.zeros_like(logits[..., 0], dtype=torch.long)
        valid[samples, tokens] = 1
        validity_loss = F.cross_entropy(logits.flatten(0, 1), valid.flatten(), reduction="sum")
        return (validity_loss + cost[samples, tokens, columns].sum()) / len(batch_targets)

    def train_step(self, optimizer, inputs, records, precision="fp32"):
        """Take one step on `inputs`, with as many random targets as each of `records` has."""
        device = self.tokens.device
        targets = [torch.rand(len(r["annotations"]), 4, device=device) for r in records]
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
            loss = self.compute_loss(inputs, targets)
        loss.backward()
        optimizer.step()
        return loss.item()


class GroundingDino(nn.Module):
    """transformers' Grounding DINO. The defaults are Swin-T, and 800 x 1066 for a 4:3 image."""

    def __init__(self, language_model=BERT, long_side=1066, **config):
        super().__init__()
        self.long_side = long_side
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(language_model)
        text_config = transformers.BertConfig.from_pretrained(language_model).to_dict()
        self.model = transformers.GroundingDinoForObjectDetection(
            transformers.GroundingDinoConfig(text_config=text_config, **config)
        )

    def preprocess(self, paths, expressions):
        """Return the argument of `predict`. The images must have one aspect ratio."""
        images = torch.stack([read_normalized_image(path, self.long_side) for path in paths])
        text = self.tokenizer([f"{e}." for e in expressions], padding=True, return_tensors="pt")
        return images.to(self.model.device), text.to(self.model.device)

    @torch.no_grad()
    def predict(self, inputs):
        output = self.model(inputs[0], **inputs[1])
        return output.pred_boxes[output.logits.sigmoid().amax(-1) >= THRESHOLD].cpu()
