"""`amqp_peer.py PORT QUEUE...`: as much of Service Bus as nodetide uses, on python-qpid-proton.

It follows the service's AMQP protocol guide: a token goes to $cbs, queues must exist, a delivery is locked until it is
settled, and a queue dead-letters a message after ten deliveries. A peek shows locked and scheduled messages too.
"""

import sys
import time
import uuid
from dataclasses import dataclass, field

from proton import Delivery, Message, int32, symbol, timestamp
from proton.handlers import MessagingHandler
from proton.reactor import Container

MAX_MESSAGE_BYTES = 256 * 1024
MAX_DELIVERIES = 10
LOCK_SECONDS = 60
DEAD, MANAGEMENT = "/$DeadLetterQueue", "/$management"


@dataclass(eq=False)
class Stored:
    message: Message
    visible_at: float
    expires_at: float
    deliveries: int = 0
    enqueued_at: float = field(default_factory=time.time)


def entity_of(link):
    return entity_at(link.remote_source.address if link.is_sender else link.remote_target.address)


def entity_at(address):
    entity, management, _ = address.partition(MANAGEMENT)
    queue, dead, _ = entity.partition(DEAD)
    return queue.rpartition("/")[2] + dead + management


class Peer(MessagingHandler):
    def __init__(self, port, queues):
        super().__init__(auto_settle=False)
        self._port, self._queues = port, {name + ending: [] for name in queues for ending in ("", DEAD)}
        self._outlets, self._replies, self._locked = [], {}, {}

    def on_start(self, event):
        event.container.listen(f"127.0.0.1:{self._port}")
        self.on_timer_task(event)

    def on_connection_bound(self, event):
        # The real service is a TLS handshake away.
        time.sleep(0.3)
        event.transport.sasl().allowed_mechs("ANONYMOUS")

    def on_link_opening(self, event):
        link, entity = event.link, entity_of(event.link)
        link.source.copy(link.remote_source)
        link.target.copy(link.remote_target)
        link.max_message_size = MAX_MESSAGE_BYTES
        if link.is_sender and (entity == "$cbs" or entity.endswith(MANAGEMENT)):
            self._replies[event.connection, entity] = link
        elif link.is_sender:
            self._outlets.append(link)

    def on_link_closing(self, event):
        self._outlets = [link for link in self._outlets if link != event.link]

    def on_disconnected(self, event):
        self._outlets = [link for link in self._outlets if link.connection != event.connection]

    on_connection_closing = on_disconnected

    def on_message(self, event):
        message, entity = event.message, entity_of(event.link)
        if entity == "$cbs":
            status = {"status-code": int32(202), "status-description": "Accepted"}
            if (queue := entity_at(message.properties["name"])) not in self._queues:
                missing = f"The messaging entity '{queue}' could not be found."
                status = {"status-code": int32(404), "status-description": missing, "error-condition": "amqp:not-found"}
            self._replies[event.connection, entity].send(Message(correlation_id=message.id, properties=status))
            return
        if entity.endswith(MANAGEMENT):
            self._replies[event.connection, entity].send(self._peek(entity.removesuffix(MANAGEMENT), message))
            return
        scheduled = (message.annotations or {}).get(symbol("x-opt-scheduled-enqueue-time"))
        visible_at = scheduled / 1000 if scheduled else time.time()
        self._queues[entity].append(Stored(message, visible_at, visible_at + (message.ttl or 86400)))

    def _peek(self, queue, request):
        assert request.properties["operation"] == "com.microsoft:peek-message"
        waiting = [stored for stored in self._queues[queue] if time.time() < stored.expires_at]
        found = [{"message": stored.message.encode()} for stored in waiting[: request.body["message-count"]]]
        status = {"statusCode": int32(200 if found else 204), "statusDescription": "OK"}
        return Message({"messages": found}, correlation_id=request.id, properties=status)

    def on_timer_task(self, event):
        now = time.time()
        for link in self._outlets:
            due = [stored for stored in self._queues[entity_of(link)] if stored.visible_at <= now < stored.expires_at]
            for stored in due[: link.credit]:
                self._deliver(link, stored, now)
            if link.drain_mode:
                link.drained()
        event.container.schedule(0.01, self)

    def _deliver(self, link, stored, now):
        stored.message.delivery_count, stored.visible_at = stored.deliveries, now + LOCK_SECONDS
        stored.message.annotations = {
            symbol("x-opt-locked-until"): timestamp(int(stored.visible_at * 1000)),
            symbol("x-opt-enqueued-time"): timestamp(int(stored.enqueued_at * 1000)),
        }
        stored.deliveries += 1
        # The tag is the lock token, which is 16 bytes.
        tag = uuid.uuid4().hex[:16]
        self._locked[tag] = stored
        link.delivery(tag)
        link.stream(stored.message.encode())
        link.advance()

    def on_accepted(self, event):
        self._settle(event, keep=False)

    def on_released(self, event):
        # Proton brings both outcomes here. Service Bus counts an abandoned delivery, but not a released one.
        if event.delivery.remote_state == Delivery.RELEASED and event.delivery.tag in self._locked:
            self._locked[event.delivery.tag].deliveries -= 1
        self._settle(event, keep=True)

    def _settle(self, event, keep):
        stored = self._locked.pop(event.delivery.tag, None)
        if stored and keep and stored.deliveries < MAX_DELIVERIES:
            stored.visible_at = time.time()
        elif stored:
            if keep:
                stored.message.properties = {"DeadLetterReason": "MaxDeliveryCountExceeded"}
                self._queues[entity_of(event.link) + DEAD].append(Stored(stored.message, 0, float("inf")))
            stored.expires_at = 0
        # The SDK waits to hear its own outcome back.
        event.delivery.update(event.delivery.remote_state)
        event.delivery.settle()


if __name__ == "__main__":
    Container(Peer(int(sys.argv[1]), sys.argv[2:])).run()
