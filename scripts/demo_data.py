"""A code-search data set made from the installed standard library, so that the demo ships and downloads no data."""

import ast
import json
import re
import sysconfig
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

_LEFT_OUT = {"site-packages", "dist-packages", "test", "tests", "idle_test", "__pycache__", "lib-dynload"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_MIN_QUERY_WORDS = 4


def write_dataset(folder: Path) -> None:
    """BEIR's layout. A query is a docstring's first sentence; its passage is the function's name and code, in words."""
    functions = list({name: (name, query, code) for name, query, code in _functions()}.values())
    repeats = Counter(query for _, query, _ in functions)
    functions = [function for function in functions if repeats[function[1]] == 1]
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    passages = ({"_id": name, "text": " ".join(_WORD.findall(f"{name} {code}")).lower()} for name, _, code in functions)
    queries = ({"_id": name, "text": query} for name, query, _ in functions)
    for file, records in (("corpus.jsonl", passages), ("queries.jsonl", queries)):
        (folder / file).write_text("".join(json.dumps(record) + "\n" for record in records))
    for split, tenths in (("test", [0]), ("dev", [1]), ("train", range(2, 10))):
        lines = (f"{name}\t{name}\t1\n" for name, _, _ in functions if zlib.crc32(name.encode()) % 10 in tenths)
        (folder / "qrels" / f"{split}.tsv").write_text(
            "query-id\tcorpus-id\tscore\n" + "".join(lines), encoding="utf-8"
        )


def _functions() -> Iterator[tuple[str, str, str]]:
    root = Path(sysconfig.get_path("stdlib"))
    tops = (top for top in sorted(root.iterdir()) if top.name not in _LEFT_OUT)
    for path in (path for top in tops for path in (sorted(top.rglob("*.py")) if top.is_dir() else [top])):
        parts = path.relative_to(root).with_suffix("").parts
        if path.suffix == ".py" and _LEFT_OUT.isdisjoint(parts):
            try:
                with warnings.catch_warnings(action="ignore"):
                    module = ast.parse(path.read_bytes())
            except (SyntaxError, ValueError):
                continue
            yield from _documented(module, ".".join(part for part in parts if part != "__init__"))


def _documented(scope: ast.Module | ast.ClassDef, prefix: str) -> Iterator[tuple[str, str, str]]:
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _documented(node, f"{prefix}.{node.name}")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (docstring := ast.get_docstring(node)):
            sentence = re.split(r"(?<=[.!?])\s", " ".join(docstring.split("\n\n")[0].split()))[0]
            if len(sentence.split()) >= _MIN_QUERY_WORDS and node.body[1:]:
                code = " ".join(map(ast.unparse, [node.args, *node.body[1:]]))
                yield f"{prefix}.{node.name}", sentence, code
