"""From a model's name to a folder on this machine."""

from pathlib import Path

from ...errors import Damaged, UserError
from ...storage.publish import MANIFEST, Published, checksum_of, digest_of
from .layout import MODEL_FILE, WEIGHTS

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.py", "*.metadata", "*.jinja"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def locate(name: str) -> Path:
    """A folder, or a Hub model, perhaps as `name@revision`."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    def fetch(*patterns: str) -> Path:
        repository, _, revision = name.partition("@")
        return Path(
            snapshot_download(
                repository, revision=revision or None, allow_patterns=list(patterns), ignore_patterns=_OTHER_RUNTIMES
            )
        )

    try:
        disable_progress_bars()
        folder = fetch(*_SMALL_FILES, "*.safetensors")
        configs = [config.parent for config in folder.rglob("config.json") if "Pooling" not in config.parent.name]
        if not all(any(module.glob("*.safetensors")) for module in configs):
            fetch("*/pytorch_model.bin" if any(folder.glob("*.safetensors")) else "*pytorch_model*.bin")
    except Exception as error:  # the client has a type for each way of failing, and none changes the cure
        raise UserError(
            f"Cannot find the model {name}: it is not a folder, and the Hugging Face Hub did not serve it "
            f"({type(error).__name__}). Check the name, the network and your access to it."
        ) from None
    return folder


def revision_of(name: str) -> str | None:
    """The commit that a Hub model's name stands for now."""
    return None if Path(name).is_dir() else locate(name).name


def pinned(name: str, revision: str | None) -> str:
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def verify(folder: Path) -> Path:
    """Of a model that ance published, no file may be missing, and none but the small settings edited."""
    if published := published_model(folder):
        own = published.only(lambda name: name not in ("README.md", "optimizer.safetensors") and "index/" not in name)
        own.only(lambda name: name.endswith((WEIGHTS, "tokenizer.json")) or not (folder / name).exists()).verify()
    return folder


def published_model(folder: Path) -> Published | None:
    """Others may have a file of the manifest's name too."""
    try:
        return Published.open(folder) if (folder / MANIFEST).is_file() else None
    except Damaged:
        is_ours = (folder / MODEL_FILE).is_file() and b"ance_format" in (folder / MODEL_FILE).read_bytes()
        if is_ours:
            raise
        return None


def fingerprint(name: str) -> str:
    """A folder is known by its weights and vocabulary, so that it may move. A Hub model is known by its name."""
    if not Path(name).is_dir():
        return name
    paths = sorted(
        path for pattern in ("*.safetensors", "*.bin", "tokenizer.json") for path in Path(name).rglob(pattern)
    )
    return digest_of([checksum_of(path) for path in paths])
