"""Finds out whether an event may still be waiting that says which of a cluster's nodes have jobs."""

import logging

from nodetide.control.context import Context
from nodetide.control.ports import QueueUnreachable
from nodetide.control.triggers.poison_messages import letters_of
from nodetide.core.state import Backlog
from nodetide.model.names import NODE_HEALTH_QUEUE

log = logging.getLogger(__name__)


def backlog_of(context: Context, cluster: str) -> Backlog:
    """The queue first, since a message is kept as a dead letter before it leaves there."""
    try:
        if not context.queues.is_empty(NODE_HEALTH_QUEUE):
            return Backlog("not empty")
    except QueueUnreachable as error:
        log.warning("No idle node is deleted meanwhile. %s", error, extra={"cluster": cluster})
        return Backlog("unreachable")
    return Backlog(busy=frozenset[str]().union(*(letter.busy for letter in letters_of(context, cluster))))
