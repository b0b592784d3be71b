"""The names in a sentence-transformers folder. This much needs no torch."""

import json
from pathlib import Path

MODULES_FILE = "modules.json"
MODEL_FILE = "config_sentence_transformers.json"
TEXT_FILE = "sentence_bert_config.json"
ROUTER_FILE = "router_config.json"
WEIGHTS = "model.safetensors"

POOLING_FLAGS = {  # in the order in which sentence-transformers concatenates them
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
FORWARD = {"method": "forward", "method_output_name": "last_hidden_state"}


def shorten(folder: Path, max_tokens: int) -> None:
    """Make a model that ance saved read no more of a text than this."""
    for path in (folder / MODEL_FILE, *folder.rglob(TEXT_FILE)):
        config = json.loads(path.read_bytes())
        for part in (config, config.get("query_expansion", {})):
            for key in part.keys() & {"max_seq_length", "query_length", "document_length", "length"}:
                part[key] = min(part[key], max_tokens)
        path.write_text(json.dumps(config, indent=2))
