"""The function app's settings."""

import os
from dataclasses import fields
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from nodetide.adapters.endpoints import Endpoint, Transport, is_loopback
from nodetide.control.context import Retention
from nodetide.model.config.values import lower_case
from nodetide.model.errors import BadInput

# The Functions host reads these two as well: a connection string, or NAME__part for an identity.
STORAGE_CONNECTION = "AzureWebJobsStorage"
SERVICE_BUS_CONNECTION = "NodetideServiceBus"

_SAMPLE_MARK = "sample-"
# A VM that appears late is known by its machine's record, and a week's events may still name that.
_Days = Annotated[int, Field(ge=7, le=36_500)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NODETIDE_", hide_input_in_errors=True, env_ignore_empty=True)

    deployment: str = Field(pattern=r"^[\w.-]{1,64}$")
    secret: SecretStr = Field(min_length=32)
    issuer: str | None = None
    audience: str | None = None
    admin_token: SecretStr | None = Field(None, min_length=32)
    api_url: str = Field(pattern=r"^https?://")
    transport: Transport = "servicebus"
    compute_url: str = "https://management.azure.com"
    # Replaces the managed identity, for a stand-in.
    compute_token: SecretStr | None = None
    metadata_url: str = "http://169.254.169.254"
    alert_url: SecretStr | None = None
    alert_format: Annotated[Literal["json", "slack", "teams"], BeforeValidator(lower_case)] = "json"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lower_case)] = "info"
    keep_machines_days: _Days = Retention.machines.days
    keep_usage_days: _Days = Retention.usage.days
    keep_audit_days: _Days = Retention.audit.days
    keep_logs_days: _Days = Retention.logs.days

    client_id: str | None = Field(None, validation_alias=AliasChoices("AZURE_CLIENT_ID"))
    storage_connection: SecretStr | None = Field(None, validation_alias=STORAGE_CONNECTION)
    storage_account: str | None = Field(None, validation_alias=f"{STORAGE_CONNECTION}__accountName")
    bus_connection: SecretStr | None = Field(None, validation_alias=SERVICE_BUS_CONNECTION)
    bus_namespace: str | None = Field(None, validation_alias=f"{SERVICE_BUS_CONNECTION}__fullyQualifiedNamespace")

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not (self.storage_connection or self.storage_account):
            raise ValueError(f"set {STORAGE_CONNECTION} or {STORAGE_CONNECTION}__accountName")
        if self.transport == "servicebus" and not (self.bus_connection or self.bus_namespace):
            raise ValueError(f"set {SERVICE_BUS_CONNECTION} or {SERVICE_BUS_CONNECTION}__fullyQualifiedNamespace")
        if bool(self.issuer) != bool(self.audience) or not (self.issuer or self.admin_token):
            raise ValueError("set NODETIDE_ISSUER and NODETIDE_AUDIENCE, both")
        if self.issuer and not (self.issuer.startswith("https://") or is_loopback(self.issuer)):
            raise ValueError("NODETIDE_ISSUER must be like https://login.microsoftonline.com/TENANT/v2.0")
        secrets = [secret.get_secret_value() for secret in (self.secret, self.admin_token) if secret]
        # The host passes on a reference that it could not resolve as it stands, and anyone could guess that text.
        if any(secret.startswith("@Microsoft.") for secret in secrets):
            raise ValueError("a Key Vault reference was not resolved. Check that the app's identity may read it")
        if any(secret.startswith(_SAMPLE_MARK) for secret in secrets) and not is_loopback(self.compute_url):
            raise ValueError("the sample secrets are public. Replace NODETIDE_SECRET and NODETIDE_ADMIN_TOKEN")
        return self

    @property
    def retention(self) -> Retention:
        return Retention(
            **{kind.name: timedelta(days=getattr(self, f"keep_{kind.name}_days")) for kind in fields(Retention)}
        )

    @property
    def storage(self) -> Endpoint:
        return Endpoint(connection_string=self.storage_connection, name=self.storage_account, client_id=self.client_id)

    @property
    def queues(self) -> Endpoint:
        if self.transport == "storage":
            return self.storage
        return Endpoint(connection_string=self.bus_connection, name=self.bus_namespace, client_id=self.client_id)


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        errors = [f"{''.join(f'NODETIDE_{key}: ' for key in f['loc']).upper()}{f['msg']}" for f in error.errors()]
        raise BadInput(f"The app's settings are invalid. {'; '.join(errors)}") from None


def uses_service_bus() -> bool:
    """Read alone, so that the app's functions are indexed even when another setting is invalid."""
    return os.environ.get("NODETIDE_TRANSPORT") != "storage"
