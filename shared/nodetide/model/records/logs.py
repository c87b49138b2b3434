"""What a machine wrote, as the history table keeps it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel


class Log(BaseModel):
    node: str
    vm: str
    time: datetime
    source: Literal["agent", "console"]
    # The one that failed, if any did.
    step: str | None
    text: str
