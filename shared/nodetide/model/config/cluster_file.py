"""Reads a cluster file, with the files that it names."""

from pathlib import Path
from typing import Any

from nodetide.model.config.attachments import Attachments
from nodetide.model.config.cluster import ClusterSpec
from nodetide.model.config.cluster_checks import parse_cluster
from nodetide.model.config.yaml_file import InvalidFile, YamlFile
from nodetide.model.errors import BadInput
from nodetide.model.validation import Invalid


class ClusterFile(YamlFile):
    """A file that holds a sound cluster. Building one from any other raises `InvalidFile`."""

    def __init__(self, name: str, content: bytes, needs_prices: bool = True) -> None:
        super().__init__(name, content)
        attachments = Attachments(Path(name).parent, _read_cloud_config)
        document = attachments.attach(self.document)
        errors = attachments.errors
        try:
            self.spec: ClusterSpec = parse_cluster(document, needs_prices)
        except Invalid as error:
            errors += error.errors
        if errors or self.repeats:
            raise InvalidFile(self.repeats + self.locate(errors))


def _read_cloud_config(name: str, content: bytes) -> Any:
    file = YamlFile(name, content, is_cloud_config=True)
    if file.repeats:
        raise BadInput(str(file.repeats[0]))
    return file.document
