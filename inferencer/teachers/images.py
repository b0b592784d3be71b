"""Evidence from passages' pictures, each encoded once per run. A missing or broken one gives no evidence."""

import logging
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ...shared.model.saved import hub
from ...shared.model.saved.loading import explaining_bad_model, load_transformer
from ...shared.storage.publish import digest_of
from ...shared.storage.ragged import Strings
from .evidence import Context, PairFunction, dot_products, likeness

_BATCH = 32
_ALIKE = 0.9  # the cosine of two pictures at which the evidence is one half

logger = logging.getLogger(__name__)


def text_image_agreement(context: Context, name: str) -> PairFunction:
    """CLIP's cosine of a query with a passage's picture."""
    model = cache(partial(_load, name, context.device))

    @torch.no_grad()
    def of_queries(texts: Strings) -> torch.Tensor:
        tokenizer, limit = (
            transformers.AutoTokenizer.from_pretrained(hub.locate(name), trust_remote_code=False),
            model()[0].config.text_config.max_position_embeddings,
        )
        batches = (
            tokenizer(batch, padding=True, truncation=True, max_length=limit, return_tensors="pt")
            for batch in texts.batches(_BATCH)
        )
        return torch.cat(
            [
                model()[0]
                .get_text_features(batch["input_ids"].to(context.device), batch["attention_mask"].to(context.device))
                .pooler_output
                for batch in batches
            ]
        )

    key = digest_of(hub.fingerprint(name))[:12]
    pictures = context.vectors(f"clip-{key}-image", context.corpus.images, partial(_of_pictures, context, model))
    return dot_products(context.vectors(f"clip-{key}-query", context.train.texts, of_queries), pictures)


def from_looks(context: Context, name: str) -> PairFunction:
    """Evidence from a picture that looks like a positive's."""
    model = cache(partial(_load, name, context.device))
    pictures = context.vectors(
        f"image-{digest_of(hub.fingerprint(name))[:12]}", context.corpus.images, partial(_of_pictures, context, model)
    )
    return likeness(context, dot_products(pictures, pictures), _ALIKE, context.settings.slope)


def _load(name: str, device: torch.device) -> tuple[Any, Any]:
    with explaining_bad_model(name):
        folder = hub.locate(name)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        return load_transformer(folder, transformers.AutoModel).to(device), processor


@torch.no_grad()
def _of_pictures(context: Context, model: Callable[[], tuple[Any, Any]], paths: Strings) -> torch.Tensor:
    """NaN where there is no picture."""
    from PIL import Image

    def encode(pictures: list[Any]) -> torch.Tensor:
        network, processor = model()
        pixels = processor(images=pictures, return_tensors="pt")["pixel_values"].to(context.device)
        return getattr(network, "get_image_features", network)(pixel_values=pixels).pooler_output.flatten(1).cpu()

    vectors = torch.full((len(paths), encode([Image.new("RGB", (32, 32))]).shape[1]), torch.nan)
    named = np.flatnonzero(paths.lengths)
    for rows in np.split(named, range(_BATCH, len(named), _BATCH)):
        if opened := {row: picture for row in rows.tolist() if (picture := _open(Path(paths[row])))}:
            vectors[list(opened)] = encode(list(opened.values()))
        context.on_progress(0)
    num_read = int(vectors[:, 0].isfinite().sum())
    logger.info(
        "Read %d images. Missing or broken: %d. Passages that name none: %d.",
        num_read,
        len(named) - num_read,
        len(paths) - len(named),
    )
    return vectors


def _open(path: Path) -> Any:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            # Formats by name, since some others start outside programs; and files only, since a pipe would never end.
            return (
                ImageOps.exif_transpose(
                    Image.open(path, formats=("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"))
                ).convert("RGB")
                if path.is_file()
                else None
            )
    except Exception:  # each of Pillow's decoders fails in its own way
        return None
