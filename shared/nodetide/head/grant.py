"""What `cluster grant` gives a head node. It holds the cluster's key."""

import json

from pydantic import BaseModel, SecretStr

from nodetide.adapters.endpoints import Endpoint, Transport
from nodetide.model.api.head_views import HeadIdentity
from nodetide.model.config.values import Name


class Grant(BaseModel):
    cluster: Name
    api_url: str
    transport: Transport
    queues: Endpoint
    identity: HeadIdentity

    def text(self) -> str:
        """On one line."""
        return json.dumps(self.model_dump(exclude_none=True), default=SecretStr.get_secret_value)
