import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.storage.queue import QueueClient

from nodetide.adapters import storage_queues
from nodetide.local.runner import queue_triggers
from nodetide.local.runner.host_config import HostConfig
from tests.support.stack import eventually

QUEUE = "nodetide-slow"


@pytest.mark.daemons
def test_a_function_that_outlasts_its_messages_hiding_runs_once_and_settles_it(storage, monkeypatch):
    connection, counts, stopping = storage.connection_string.get_secret_value(), [], threading.Event()
    monkeypatch.setenv("QUEUES", connection)
    monkeypatch.setattr(storage_queues, "_HIDDEN_WHILE_HANDLED", 1)
    monkeypatch.setattr(queue_triggers, "_RENEW_EVERY", 0.1)
    client = QueueClient.from_connection_string(connection, QUEUE, use_env_settings=False)

    def slow(message):
        monkeypatch.setattr(storage_queues, "_HIDDEN_WHILE_HANDLED", 600)
        time.sleep(2)
        eventually(lambda: not list(client.peek_messages()), patience=20)
        counts.append(message.dequeue_count)

    binding = {"name": "message", "queueName": QUEUE, "type": "queueTrigger", "connection": "QUEUES"}
    config = HostConfig.model_validate({"queues": {"batchSize": 1, "messageEncoding": "none"}})
    storage_queues.StorageQueues(storage).send(QUEUE, "slow")
    with ThreadPoolExecutor() as pool:
        pool.submit(queue_triggers.QueueTrigger(slow, binding, config).listen, stopping)
        try:
            eventually(lambda: client.get_queue_properties().approximate_message_count == 0, patience=30)
        finally:
            stopping.set()
    assert counts == [1]
