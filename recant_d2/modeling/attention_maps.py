"""Each localization token's attention over the image: the paper's Figure 7."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .recantformer import RECANTFormer
from .structures import Features
from .transformer import compute_attention_weights


@torch.no_grad()
def compute_attention_maps(model: RECANTFormer, features: Features, expression: str) -> Tensor:
    """(N, rows, columns) maps that each sum to 1, in descending order of the tokens' scores.

    With visual tokens in the fusion, a map is the attention between the output states. Otherwise
    it is the proposals' own maps, weighted by the token's attention to them in the last fusion
    layer, and averaged with its own map for the residual connection.
    """
    tensors = model.preprocess([{"features": features, "expression": expression}], bucketed=False)
    outputs = model.forward_tensors(**tensors, with_attention=True)
    if "fused_visual" in outputs:
        visual = outputs["fused_visual"]
        maps = compute_attention_weights(outputs["token_states"], visual.flatten(1, 2), 1)
        maps = maps[0, 0].unflatten(1, visual.shape[1:3])
    else:
        proposal_maps = tensors["attention"][0]
        weights = F.normalize(outputs["token_attention"][0] + 1e-12, p=1, dim=-1)
        maps = (proposal_maps + torch.einsum("qk,khw->qhw", weights, proposal_maps)) / 2
    order = outputs["scores"][0].argsort(descending=True, stable=True)
    return maps[order[: int(outputs["token_mask"].sum())]]
