"""Which deployment this machine talks to."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, SecretStr, ValidationError

from nodetide.adapters.endpoints import Endpoint, StandIn, Transport
from nodetide.head.home import home
from nodetide.model.errors import OperationFailed
from nodetide.model.validation import Invalid, errors_of


class SignIn(BaseModel):
    scope: str
    way: Literal["azure-cli", "managed-identity"] = "azure-cli"
    tenant_id: str | None = None
    client_id: str | None = None


class Profile(BaseModel):
    api_url: str
    # A head node needs neither once it has its cluster's key.
    sign_in: SignIn | None = None
    admin_token: SecretStr | None = None
    # The Key Vault secret that holds it.
    admin_token_url: str | None = None
    stand_in: StandIn | None = None
    prices_url: str | None = None
    transport: Transport
    queues: Endpoint

    @property
    def is_an_admins(self) -> bool:
        return bool(self.sign_in or self.admin_token or self.admin_token_url)

    def text(self) -> str:
        return json.dumps(self.model_dump(exclude_none=True), indent=2, default=SecretStr.get_secret_value)


def profile_path() -> Path:
    return home() / "profile.json"


def read_profile() -> Profile:
    path = profile_path()
    if not path.exists():
        raise OperationFailed(
            f"There is no {path}. Run `nodetide local up`, `deploy` or `connect`, or set NODETIDE_HOME."
        )
    try:
        return Profile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise OperationFailed(f"{path} is invalid: {Invalid(errors_of(error, Profile))}") from None
