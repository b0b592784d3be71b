"""What a service has measured and chosen, kept so that its later processes choose alike."""

import json
from typing import Any

from ..run import format_1
from ..storage.publish import FORMAT, check_format, replace_file
from .lifecycle import Service


class Choices:
    def __init__(self, service: Service) -> None:
        self._path, self._old_path = (
            service.run.choices / f"{service.name}.json",
            format_1.choices(service.run, service.name),
        )

    def get(self, key: str) -> Any:
        return self._all().get(key)

    def set(self, key: str, value: Any) -> None:
        self._path.parent.mkdir(exist_ok=True)
        replace_file(self._path, json.dumps(self._all() | {key: value}))

    def _all(self) -> dict[str, Any]:
        for path in (self._path, self._old_path):
            if path.exists():
                choices = json.loads(path.read_bytes())
                check_format(choices["format"], path)
                return choices
        return {"format": FORMAT}
