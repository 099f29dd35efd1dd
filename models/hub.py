"""The frozen DINOv2 weights on the model hub. This module imports no torch, as the core install uses it."""

import errno
import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from ..support.errors import SaliencyError

logger = logging.getLogger(__name__)

DINO_TRANSFORMER = "vit_small_patch14_dinov2.lvd142m"
DINO_REPOSITORY = f"timm/{DINO_TRANSFORMER}"
DINO_MEGABYTES = 88
MAX_TIMEOUT_SECONDS = 86_400
WEIGHTS_FILE_NAME = "model.safetensors"
POSITIONS_NAME = "pos_embed"
STORAGE_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES


def compute_hub_checksum(tensors: Mapping[str, np.ndarray]) -> str:
    """Adapters match only the weights that they were trained on. The position table varies with the size."""
    checksum = hashlib.sha256()
    for name in sorted(tensors):
        if POSITIONS_NAME not in name:
            checksum.update(tensors[name].tobytes())
    return checksum.hexdigest()


def configure_hub_client() -> None:
    """Disables its telemetry. timm may have imported it already, so the environment variable alone is too late."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    # A timeout of years, set to mean none, overflows when the HTTP client connects.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)


def download_dino_weights() -> Path:
    """The file in the hub's cache, which timm shares. If it is there already, no connection is made."""
    configure_hub_client()
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached_path := try_to_load_from_cache(DINO_REPOSITORY, WEIGHTS_FILE_NAME), str):
        return Path(cached_path)
    subject = f"{DINO_REPOSITORY} ({DINO_MEGABYTES} MB)"
    directory = constants.HF_HUB_CACHE
    copy_hint = f"copy {directory} from a machine that has the model"
    if constants.HF_HUB_OFFLINE:
        raise SaliencyError(f"{subject} is not in {directory}, and HF_HUB_OFFLINE is set. Unset it, or {copy_hint}.")
    host = urlsplit(constants.ENDPOINT).hostname  # without any credentials in HF_ENDPOINT
    logger.warning(f"Downloading {subject} from {host} into {directory}. This happens once.")
    try:
        return Path(hf_hub_download(DINO_REPOSITORY, WEIGHTS_FILE_NAME))
    except Exception as error:  # its HTTP and Xet clients have no base class in common
        if any(os.strerror(code) in str(error) for code in STORAGE_ERRNOS):  # Xet reports them only as text
            raise SaliencyError(
                f"Cannot write {subject} into {directory} ({error}). Check its permissions and free space, "
                "or set HF_HOME to another directory."
            ) from error
        reason = str(error.__cause__ or error).strip().partition("\n")[0].replace(constants.ENDPOINT, "")
        raise SaliencyError(
            f"Cannot download {subject} from {host} ({reason}). Check the connection and try again, or {copy_hint}."
        ) from error
