"""The cluster file's `budgets`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nodetide.model.config import values
from nodetide.model.config.setup import Section, unless_given

MAX_BUDGETS = 500

Per = Literal["day", "week", "month"]
_Owner = Annotated[str, values.matching(r"[^\x00-\x1f\x7f,]{1,100}", "must be one name of up to 100 characters")]


class SpendingBudget(Section):
    account: _Owner | None = unless_given(None, "The account whose jobs it covers, in any case of letters.")
    user: _Owner | None = unless_given(
        None, "The user whose jobs it covers. With neither `account` nor `user`, it covers all the cluster's VMs."
    )
    amount: values.Money = Field(description="What may be spent in each period, in the cluster's `currency`.")
    per: Annotated[Per, BeforeValidator(values.lower_case)] = Field(
        description="The period. It begins at midnight UTC, and a week on Monday."
    )

    @field_validator("account", "user")
    @classmethod
    def _not_left_empty(cls, name: str | None) -> str:
        if name is None:
            raise ValueError("has no value")
        return name

    @model_validator(mode="after")
    def _one_owner(self) -> Self:
        if self.account and self.user:
            raise ValueError("give account or user, not both")
        return self

    @property
    def key(self) -> str:
        """The same for two that count the same spending."""
        return f"{self.per}|{(self.account or '').lower()}|{self.user or ''}"
