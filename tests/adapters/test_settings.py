import json
from datetime import timedelta

import pytest

from nodetide.adapters.settings import read_settings
from nodetide.control.context import Retention
from nodetide.model.errors import BadInput
from tests.support.clusters import PROJECT


@pytest.fixture(autouse=True)
def sample(monkeypatch):
    for name, value in json.loads((PROJECT / "local.settings.sample.json").read_text())["Values"].items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("NODETIDE_COMPUTE_URL", "", "sample secrets are public"),
        ("NODETIDE_SECRET", "hunter2", "NODETIDE_SECRET"),
        ("NODETIDE_SECRET", "@Microsoft.KeyVault(VaultName=hunter2;SecretName=nodetide)", "Key Vault reference"),
        ("NODETIDE_KEEP_MACHINES_DAYS", "0", "NODETIDE_KEEP_MACHINES_DAYS: .* 7"),
        ("NODETIDE_KEEP_LOGS_DAYS", "13 months", "NODETIDE_KEEP_LOGS_DAYS: .*integer"),
        ("NODETIDE_AUDIENCE", "", "NODETIDE_AUDIENCE"),
        ("NODETIDE_ISSUER", "http://login.invalid", "NODETIDE_ISSUER must be like https"),
        ("NODETIDE_TRANSPORT", "servicebus", "NodetideServiceBus"),
        ("AzureWebJobsStorage", "", "AzureWebJobsStorage__accountName"),
    ],
)
def test_an_invalid_setting_is_named_and_its_value_is_not(monkeypatch, name, value, complaint):
    monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=complaint) as caught:
        read_settings()
    assert "hunter2" not in str(caught.value)


def test_connections_by_identity_use_the_hosts_own_settings(monkeypatch):
    monkeypatch.delenv("AzureWebJobsStorage")
    monkeypatch.delenv("NODETIDE_TRANSPORT")
    monkeypatch.setenv("AzureWebJobsStorage__accountName", "account")
    monkeypatch.setenv("NodetideServiceBus__fullyQualifiedNamespace", "bus.invalid")
    settings = read_settings()
    assert (settings.storage.name, settings.queues.name) == ("account", "bus.invalid")


def test_a_retention_period_that_is_set_leaves_the_others_at_their_defaults(monkeypatch):
    monkeypatch.setenv("NODETIDE_KEEP_AUDIT_DAYS", "3650")
    assert read_settings().retention == Retention(audit=timedelta(days=3650))
