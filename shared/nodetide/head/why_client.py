"""The one call that `why` needs, apart from the rest, whose models take a while to import."""

from nodetide.head.api import Api
from nodetide.model.api.why import Why
from nodetide.model.names import checked_name


class WhyClient(Api):
    def why(self, name: str, subject: str) -> Why:
        return self.call(Why, "GET", f"/clusters/{checked_name(name)}/why", params={"subject": subject})
