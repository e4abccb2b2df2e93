"""Counts the tokens of expressions without importing transformers, which takes seconds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from ..errors import RecantError

TOKENIZER_FILE_NAME = "tokenizer.json"
DOWNLOAD_TIMEOUT_SECONDS = 5  # huggingface_hub's own retries can take minutes.


def count_tokens(expressions: Sequence[str], tokenizer_name: str) -> list[int]:
    """Return each expression's token count, including [CLS] and [SEP].

    Args:
        tokenizer_name: a Hugging Face repository id, or a directory with tokenizer.json.
    """
    path = _find_tokenizer_file(tokenizer_name)
    try:
        tokenizer = Tokenizer.from_file(path)
    except Exception as error:  # The library raises no more specific type.
        raise RecantError(f"{path} cannot be read ({error}). Name another tokenizer.") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    counts = {text: len(tokenizer.encode(text)) for text in set(expressions)}
    return [counts[text] for text in expressions]


def _find_tokenizer_file(name: str) -> str:
    if Path(name).is_dir():
        return str(Path(name) / TOKENIZER_FILE_NAME)
    paths = []

    def fetch_file(local_files_only: bool) -> None:
        with suppress(Exception):  # Every failure is reported by the error below.
            paths.append(
                hf_hub_download(name, TOKENIZER_FILE_NAME, local_files_only=local_files_only)
            )

    fetch_file(local_files_only=True)
    if not paths:
        download_thread = Thread(target=fetch_file, args=[False], daemon=True)
        download_thread.start()
        download_thread.join(DOWNLOAD_TIMEOUT_SECONDS)
    if not paths:
        raise RecantError(
            f"{name} has no {TOKENIZER_FILE_NAME} in the Hugging Face cache, and none was "
            f"downloaded within {DOWNLOAD_TIMEOUT_SECONDS} s. Name a directory that contains one "
            "with --tokenizer."
        )
    return paths[0]
