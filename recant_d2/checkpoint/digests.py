"""Digests of the weights that a checkpoint depends on but does not store."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from ..errors import RecantError
from ..modeling import RECANTFormer

ENCODER_SOURCE_KEYS = {
    "vision": "RECANT.VISION.PRETRAINED",
    "text": "RECANT.TEXT.PRETRAINED",
    "regions": "RECANT.REGIONS.PRETRAINED",
}


def compute_tensor_digest(tensors: Iterable[Tensor]) -> str:
    """Return a SHA-256 digest of the floating-point `tensors`, independent of names and order."""

    def hash_tensor(tensor: Tensor) -> bytes:
        return hashlib.sha256(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data).digest()

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # hashlib releases the GIL
        digests = pool.map(hash_tensor, (t for t in tensors if t.is_floating_point()))
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def compute_encoder_digest(model: RECANTFormer, name: str) -> str:
    """Return the digest of the encoder `name`: "vision", "text" or "regions"."""
    encoder = getattr(model, name)
    if name == "regions":
        return str(encoder.compute_digest())
    digest = compute_tensor_digest(encoder.state_dict().values())
    if name == "text":
        vocabulary = encoder.tokenizer.get_vocab()
        tokens = "\n".join(sorted(vocabulary, key=vocabulary.get))
        digest = hashlib.sha256((digest + tokens).encode()).hexdigest()
    return digest


def compute_digests(model: RECANTFormer, omitted_encoders: Iterable[str] = ()) -> dict[str, str]:
    """Return the digests of `omitted_encoders`, and of `model.regions`, which is never stored."""
    names = [*omitted_encoders, *(["regions"] if getattr(model, "regions", None) else [])]
    return {name: compute_encoder_digest(model, name) for name in names}


def verify_digests(model: RECANTFormer, digests: dict[str, str], source: object) -> None:
    """Raise `RecantError` unless the encoders of `model` have the `digests` stored in `source`."""
    for name, expected in digests.items():
        key = ENCODER_SOURCE_KEYS[name]
        if getattr(model, name, None) is None:
            raise RecantError(f"{source} needs {key}, which this model's config leaves empty.")
        if (actual := compute_encoder_digest(model, name)) != expected:
            raise RecantError(
                f"The frozen {name} encoder ({key}) is not the one that {source} was trained with: "
                f"its digest is {actual:.12}, not {expected:.12}. The repository has changed, or "
                "its local copy is damaged. Restore the original revision, or retrain the model."
            )
