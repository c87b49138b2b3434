"""`post`, with the link's sending replaced. tests/end_to_end/test_outages.py has it against storage that hangs."""

import errno
import json
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from nodetide.control.ports import QueueUnreachable
from nodetide.head import posting
from nodetide.head.head_api import keep_identity
from nodetide.head.home import home, private_folder, write_atomically
from nodetide.head.link import Link
from nodetide.head.outbox import Outbox
from nodetide.head.profile import profile_path
from nodetide.model.api.head_views import HeadIdentity
from nodetide.model.errors import OperationFailed
from nodetide.model.messages import events
from tests.support.receiver import receiver


def event(state):
    document = {"type": "nodetide.node-health", "id": state, "data": {state: "lab-cpu-1"}}
    return events.complete_event(document, "lab", datetime.now(UTC))


def queue_is_away(*_):
    raise QueueUnreachable("The queue is away.")


def disk_is_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def sent(monkeypatch):
    ids = []
    monkeypatch.setattr(posting, "read_profile", lambda: None)
    monkeypatch.setattr(Link, "identity", lambda _: None)
    monkeypatch.setattr(Link, "send", lambda _, event: ids.append(event.id))
    monkeypatch.setattr(Outbox, "see_it_shipped", lambda _: None)
    return ids


def test_an_event_does_not_overtake_one_that_waits_in_the_outbox(sent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Link, "send", queue_is_away)
        assert posting.post_event(Outbox("lab"), event("busy")) == "The queue is away."
    assert posting.post_event(Outbox("lab"), event("idle")) is None
    assert (sent, Outbox("lab").waiting()) == (["busy", "idle"], [])


def test_on_a_full_disk_an_event_is_sent_all_the_same_or_post_fails(sent, monkeypatch):
    monkeypatch.setattr(Outbox, "keep", disk_is_full)
    assert (posting.post_event(Outbox("lab"), event("busy")), sent) == (None, ["busy"])
    monkeypatch.setattr(Link, "send", queue_is_away)
    with pytest.raises(OperationFailed, match=r"not sent.*No space left.*The queue is away"):
        posting.post_event(Outbox("lab"), event("idle"))


def test_a_refused_event_does_not_take_the_folder_of_a_running_service_with_it():
    service = Outbox("lab")
    assert service.service_lock.acquire()
    posting.forget_if_unused(Outbox("lab"))
    assert service.folder.exists()
    service.service_lock.release()
    posting.forget_if_unused(Outbox("lab"))
    assert not service.folder.exists()


def test_on_a_full_disk_the_key_on_disk_will_do_while_the_function_app_hangs(monkeypatch):
    messages, is_over = [], threading.Event()
    with receiver(lambda _: (is_over.wait(60) and 503, {})) as app:
        profile = {"api_url": app.url, "admin_token": "a" * 32, "transport": "storage", "queues": {"name": "unused"}}
        private_folder(home())
        write_atomically(profile_path(), json.dumps(profile))
        keep_identity("lab", HeadIdentity(scheduler="none", key="a" * 64))
        monkeypatch.setattr(Link, "_queues", SimpleNamespace(send=lambda _, message: messages.append(message)))
        monkeypatch.setattr(Outbox, "keep", disk_is_full)
        try:
            assert posting.post_event(Outbox("lab"), event("busy")) is None
        finally:
            is_over.set()
    assert len(messages) == 1
