"""The README of an export: what the model was trained on, how, and how it scores. It names no path."""

import re
from pathlib import Path

import tomli_w

from ...shared.run.directory import Run
from ...shared.run.models import as_recorded
from ...shared.run.state import Score
from ...shared.settings.options import DENOISE_LOCATIONS, LOCATIONS, options_of, settings_from
from ...shared.storage.publish import Published
from ..monitoring.problems import blending, comparison

_CARD = """---
library_name: sentence-transformers
pipeline_tag: sentence-similarity
tags: [sentence-transformers, feature-extraction, ance]
---

# A dense retriever trained with ance

Step {step:,} of training `{model}` on `{data}` ({sizes}).{blending}

{usage}

## Scores on the dev queries

This is {comparison}

The dev queries also chose the best step, so expect new ones to score a little lower.

{scores}

## Settings

```toml
{settings}```
"""

_SINGLE = """```python
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("this folder")
scores = model.similarity(model.encode_query(["a question"]), model.encode_document(["a passage"]))
```"""
_MULTI_VECTOR = _SINGLE.replace("SentenceTransformer", "MultiVectorEncoder")
_USAGE = {
    "single": _SINGLE,
    "maxp": f"{_SINGLE}\n\nThat scores a document's first block. `ance search` scores every block and takes the best.",
    "late": """```python
from pylate.models import ColBERT

model = ColBERT("this folder")
queries, passages = model.encode(["a question"], is_query=True), model.encode(["a passage"], is_query=False)
```""",
}


def model_card(run: Run, step: int, score: Score, baseline: Score | None) -> str:
    settings, rows = run.settings(), {"BM25": Published.open(run.part("bm25")).meta["metrics"]}
    rows |= ({"The starting model, untouched": baseline.metrics} if baseline else {}) | {"This model": score.metrics}
    model = Published.open(run.part("model"))
    is_multi_vector = any("MultiVectorMask" in name for name in model.files)
    names = list(rows["BM25"])
    lines = [["", *names], ["---"] * (1 + len(names))]
    lines += [[label, *(f"{metrics[name]:.3f}" for name in names)] for label, metrics in rows.items()]
    named = {key: _name(value) for key, value in options_of(settings).items() if key in DENOISE_LOCATIONS}
    public = {
        key: value for key, value in options_of(settings).items() if key not in LOCATIONS and "machine." not in key
    }
    return _CARD.format(
        step=step,
        blending=f" {blending(score.blend)}" if score.blend else "",
        comparison=comparison(step, score.metrics, baseline and baseline.metrics, settings.mining.metric),
        usage=_MULTI_VECTOR if is_multi_vector else _USAGE[settings.model.scoring or "single"],
        model=_name(as_recorded(run, settings).model.name or ""),
        data=_name(settings.data.path or settings.data.qrels or ""),
        sizes=", ".join(f"{count:,} {what}" for what, count in Published.open(run.part("texts")).meta["sizes"].items()),
        scores="\n".join(f"| {' | '.join(line)} |" for line in lines),
        settings=tomli_w.dumps(settings_from(public | named).model_dump(exclude_unset=True)),
    )


def _name(location: str) -> str:
    return re.sub(r"[`\n]", "", Path(location).name if Path(location).is_absolute() else location)
