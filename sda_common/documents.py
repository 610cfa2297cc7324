"""YAML files that operators write."""

from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from sda_common.errors import SettingError, complaint

M = TypeVar("M", bound=BaseModel)


class _NoRepeatedKeys(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if key.value in names[:number]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_document(kind: type[M], path: Path, setting: str) -> M:
    """Raises an error that names the line or the key, and quotes no value."""
    try:
        return kind.model_validate(yaml.load(path.read_bytes(), _NoRepeatedKeys) or {})
    except yaml.MarkedYAMLError as error:
        trouble = f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
    except ValidationError as error:
        trouble = complaint(error)
    except (OSError, ValueError, yaml.YAMLError) as error:
        trouble = str(error)
    raise SettingError(setting, f"{path}: {trouble}")
