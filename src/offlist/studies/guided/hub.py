"""Downloading a Hugging Face Hub model at a pinned revision, written as owner/name@commit."""

import re
from pathlib import Path

from offlist.plumbing.errors import OfflistError

# Only these files are downloaded, so no pickle and no code.
ALLOW_PATTERNS = ["config.json", "model*.safetensors*", "tokenizer*.json", "vocab.*", "merges.txt"]
ALLOW_PATTERNS += ["modules.json", "*Pooling/config.json"]  # a sentence encoder's pooling


def check_pinned_revision(model: str) -> str:
    """Return `model` if it is owner/name@commit with a full hash; otherwise raise ValueError."""
    if not re.fullmatch(r"[\w.-]+/[\w.-]+@[0-9a-f]{40}", model):
        raise ValueError("expected owner/name@commit with the full 40-digit commit hash")
    return model


def download_snapshot(model: str) -> str:
    """Download `model` (owner/name@commit), and return its snapshot directory.

    A cached revision needs no network access.
    """
    # Imported lazily: the Snakefile also imports this module, and must start quickly.
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars, logging

    disable_progress_bars()
    logging.set_verbosity_error()
    repo_id, revision = model.split("@")
    try:
        snapshot_directory = snapshot_download(
            repo_id, revision=revision, allow_patterns=ALLOW_PATTERNS
        )
    except OSError as error:  # base class of the client's HTTP, connection and offline errors
        causes = filter(None, [error, error.__cause__])
        description = "; ".join(f"{type(cause).__name__}: {cause}" for cause in causes)
        raise OfflistError(
            f"Cannot download {repo_id} at {revision[:8]}; the same command resumes the download. "
            + " ".join(description.split())
        ) from error
    # When offline, `snapshot_download` returns a partial snapshot without an error.
    if not any(Path(snapshot_directory).glob("model*.safetensors")):
        raise OfflistError(
            f"Cannot download {repo_id} at {revision[:8]}: "
            f"{snapshot_directory} has no safetensors weights. "
            "Either the model has none, or the download is incomplete and the hub is unreachable."
        )
    return snapshot_directory
