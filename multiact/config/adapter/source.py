"""Reading YAML files as people save them."""

import io
import re
from pathlib import Path

import yaml
from hydra._internal.core_plugins import file_config_source
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from multiact.errors import InputError
from multiact.spec.shipped import CONF, SWEEPS

# YAML 1.1 reads 010 as 8, and 1:30 as 90.
_NOT_DECIMAL = re.compile(r"[-+]?(0[0-9_]+|[0-9]+(:[0-5]?[0-9])+)")


class FileConfigSource(file_config_source.FileConfigSource):
    """Replaces Hydra's source of files. A folder `sweeps` serves as the group `sweep`.

    It keeps the name, by which Hydra's registry recognises it in a launcher's subprocess.
    """

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(self._located(config_path)))
        try:
            text = path.read_text(encoding="utf-8-sig")
            _refuse_misread_numbers(text)
            config = OmegaConf.load(io.StringIO(text))
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8: save it with that encoding") from None
        except (yaml.YAMLError, InputError, OSError) as error:
            cause = re.sub(r'in "<[^"]*>", ', "in ", " ".join(str(error).split()))
            raise InputError(f"{path}: {cause}") from None
        if not isinstance(config, DictConfig) or not text.strip():
            raise InputError(f"{path} should hold `key: value` lines")
        return ConfigResult(
            provider=self.provider,
            path=f"file://{self.path}",
            config=config,
            header=self._get_header_dict(_header_of(text)),
        )

    def is_group(self, config_path: str) -> bool:
        return super().is_group(self._located(config_path))

    def is_config(self, config_path: str) -> bool:
        return super().is_config(self._located(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        found = super().list(self._located(config_path), results_filter)
        if config_path == "" and results_filter != ObjectType.CONFIG and self.is_group("sweep"):
            return sorted({*found, "sweep"} - {"sweeps"})
        return found

    def _located(self, config_path: str) -> str:
        group, _, rest = config_path.partition("/")
        sweeps = SWEEPS if Path(self.path) == CONF else Path(self.path, "sweeps").absolute()
        return str(sweeps / rest) if group == "sweep" and sweeps.is_dir() else config_path


def _header_of(text: str) -> str:
    """Hydra stops at the first ordinary comment, and would miss a `# @package` below it."""
    return "\n".join(re.findall(r"^\s*#\s*@package\s.*", text, re.MULTILINE))


def _refuse_misread_numbers(text: str) -> None:
    for token in yaml.scan(text):
        if (
            isinstance(token, yaml.ScalarToken)
            and token.plain
            and _NOT_DECIMAL.fullmatch(token.value)
        ):
            assert token.start_mark is not None
            raise InputError(
                f"line {token.start_mark.line + 1}: YAML would not read {token.value} as a decimal "
                "number. Write it plainly, or quote it if it is text"
            )
