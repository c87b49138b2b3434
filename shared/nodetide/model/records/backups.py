"""A backup's rows, as they travel and as its file holds them. A released format must open in every later release."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from nodetide.model.records.rows import Row

Table = Literal["records", "history"]
# Table storage refuses these characters in a key.
Key = Annotated[str, Field(pattern=r"^[^/\\#?\x00-\x1f\x7f-\x9f]+$", max_length=400)]


class SavedRow(BaseModel):
    table: Table
    partition: Key
    key: Key
    format: int = Field(ge=1)
    body: str

    def row(self, prefix: str = "") -> Row:
        return Row(prefix + self.key, self.body, self.format)


class SavedRows(BaseModel):
    rows: list[SavedRow]


class Origin(BaseModel):
    """Whose tables these are. It is a file's first line."""

    nodetide_backup: Literal[1] = 1
    deployment: str
    # Tells whether two deployments have the same secret, and nothing else of it.
    secret_mark: str
    taken_at: datetime


class Ending(BaseModel):
    """A file's last line."""

    rows: int


class Added(BaseModel):
    rows: int


class Restored(BaseModel):
    cluster: str
    # The tables had no such cluster.
    was_lost: bool
    adopted: list[str]
    # VMs that stay without a record, and why.
    left: dict[str, str]
    # Adopted nodes count as busy until someone says otherwise, and here no head service will.
    awaits_idle: bool
