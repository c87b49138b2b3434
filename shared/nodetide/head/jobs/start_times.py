"""A job whose budget is used up waits for a start time, and not on hold.

So no hold of an admin's or a user's is ever touched, and the job goes on in the next period even without the service.
"""

import zlib

from nodetide.model.api.jobs import ExhaustedBudget


def start_time_for(cluster: str, budget: ExhaustedBudget) -> int:
    """Some seconds into that period, which tells it from a time that a user or another cluster's service has set."""
    return int(budget.resets_at.timestamp()) + 2 + zlib.crc32(cluster.encode()) % 28
