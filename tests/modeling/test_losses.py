import math
from itertools import permutations

import pytest
import torch
import torch.nn.functional as F
from detectron2.structures import BitMasks, Boxes, Instances
from torchvision.ops import generalized_box_iou as reference_box_iou
from torchvision.ops import sigmoid_focal_loss

from recant_d2.modeling.losses import SetCriterion
from recant_d2.modeling.masks import MaskLogits
from recant_d2.modeling.matcher import HungarianMatcher, Match, Targets
from recant_d2.modeling.structures import HeadOutput
from recant_d2.utils.box_ops import box_cxcywh_to_xyxy, generalized_box_iou


def sample_boxes(*shape):
    return torch.rand(*shape, 4) * 0.6 + 0.1


@pytest.mark.parametrize("seed", range(10))
def test_matcher_equals_brute_force(seed):
    torch.manual_seed(seed)
    counts, tokens = [0, 1, 3, 4, 6], 4
    predictions = HeadOutput(
        sample_boxes(2, 5, tokens), torch.randn(2, 5, tokens), torch.ones(5, 4) > 0
    )
    targets = Targets(sample_boxes(5, 6), counts)
    [match] = HungarianMatcher()([predictions], targets)
    for layer in range(2):
        for sample, count in enumerate(counts):
            boxes, ground_truth = (
                predictions.pred_boxes[layer, sample],
                targets.boxes[sample, :count],
            )
            cost = (
                5 * torch.cdist(boxes, ground_truth, p=1)
                - predictions.pred_logits[layer, sample, :, None].sigmoid()
            )
            cost -= 2 * reference_box_iou(
                box_cxcywh_to_xyxy(boxes), box_cxcywh_to_xyxy(ground_truth)
            )
            rows = (cost if tokens <= count else cost.T).tolist()
            orders = permutations(range(max(tokens, count)), min(tokens, count))
            best = min(sum(row[i] for row, i in zip(rows, order, strict=True)) for order in orders)
            selected = (match.layer == layer) & (match.sample == sample)
            assert selected.sum() == min(tokens, count)
            assert cost[match.token[selected], match.target[selected]].sum() == pytest.approx(
                best, abs=1e-4
            )


def test_padding_tokens_are_never_matched():
    attention_mask = torch.tensor([[False, True, False]])
    predictions = HeadOutput(sample_boxes(1, 1, 3), torch.zeros(1, 1, 3), attention_mask)
    [match] = HungarianMatcher()([predictions], Targets(sample_boxes(1, 2), [2]))
    assert match.token.tolist() == [1]


def test_giou_equals_torchvision():
    torch.manual_seed(0)
    one, other = box_cxcywh_to_xyxy(sample_boxes(9)), box_cxcywh_to_xyxy(sample_boxes(7))
    torch.testing.assert_close(
        generalized_box_iou(one[:, None], other), reference_box_iou(one, other)
    )


def test_loss_equals_equation_2():
    boxes = torch.tensor([[[[0.8, 0.8, 0.1, 0.1], [0.25, 0.25, 0.5, 0.3]]]], requires_grad=True)
    probabilities = torch.tensor([[[0.25, 0.5]]])
    ground_truth = Instances((100, 200), gt_boxes=Boxes(torch.tensor([[0.0, 0, 100, 50]])))
    predictions = HeadOutput(boxes, probabilities.logit(), torch.ones(1, 2) > 0)
    losses, _ = SetCriterion(matcher=HungarianMatcher())(predictions, None, [ground_truth])
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(
        {"loss_validity": -math.log(0.75 * 0.5), "loss_l1": 5 * 0.2, "loss_giou": 2 * 0.4}
    )
    sum(losses.values()).backward()
    assert not boxes.grad[0, 0, 0].any(), "an unmatched token gets no box loss"


def test_padded_mask_losses_equal_those_of_each_mask_alone():
    torch.manual_seed(0)
    image_sizes, mask_sizes = [(17, 30), (9, 9), (24, 13)], [(5, 8), (6, 4), (6, 4)]
    ground_truth = [
        Instances(size, gt_masks=BitMasks(torch.rand(count, *size) > 0.5))
        for size, count in zip(image_sizes, (1, 0, 3), strict=True)
    ]
    match = Match(*torch.tensor([[0, 0, 0], [0, 2, 2], [0, 0, 1], [0, 2, 0]]))
    masks = MaskLogits(3 * torch.randn(3, 7, 8), torch.tensor(mask_sizes))
    expected = {"loss_focal": 0, "loss_dice": 0}
    for index, (rows, columns) in enumerate(mask_sizes):
        bitmap = ground_truth[match.sample[index]].gt_masks.tensor[match.target[index]]
        labels = F.avg_pool2d(bitmap[None, None].float(), 2, ceil_mode=True)
        logits = masks.logits[None, None, index, :rows, :columns]
        logits = F.interpolate(logits, labels.shape[2:], mode="bilinear")
        overlap, total = (logits.sigmoid() * labels).sum(), (logits.sigmoid() + labels).sum()
        expected["loss_focal"] += sigmoid_focal_loss(logits, labels, reduction="mean") / 3
        expected["loss_dice"] += (1 - (2 * overlap + 1) / (total + 1)) / 3
    criterion = SetCriterion(matcher=HungarianMatcher())
    torch.testing.assert_close(criterion.compute_mask_losses(masks, match, ground_truth), expected)


def test_ranking_loss_is_the_softmax_cross_entropy_of_the_matched_token():
    boxes = torch.tensor([[[[0.8, 0.8, 0.1, 0.1], [0.25, 0.25, 0.5, 0.5], [0.1, 0.9, 0.1, 0.1]]]])
    logits = torch.tensor([[[0.5, -1.0, 2.0]]])
    ground_truth = Instances((100, 200), gt_boxes=Boxes(torch.tensor([[0.0, 0, 100, 50]])))
    criterion = SetCriterion(matcher=HungarianMatcher(), ranking=3.0)
    losses, _ = criterion(HeadOutput(boxes, logits, torch.ones(1, 3) > 0), None, [ground_truth])
    assert losses["loss_ranking"].item() == pytest.approx(-3 * logits.log_softmax(-1)[0, 0, 1])


@pytest.mark.parametrize(("count", "likelihood"), [(0, 0.1), (1, 0.9 * 0.8), (2, 0.9 * 0.2 * 0.5)])
def test_count_loss_is_the_negative_log_likelihood(count, likelihood):
    ground_truth = Instances((9, 9), gt_boxes=Boxes(torch.ones(count, 4)))
    count_logits = torch.tensor([[0.9, 0.2, 0.5]]).logit()
    loss = SetCriterion(matcher=HungarianMatcher()).compute_count_loss(count_logits, [ground_truth])
    assert loss.item() == pytest.approx(-math.log(likelihood), rel=1e-5)
