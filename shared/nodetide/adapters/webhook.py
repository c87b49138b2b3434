"""Alerts, as plain JSON or as a message for Slack or Teams. A webhook's address is a secret."""

from html import escape
from typing import Any, Literal

import requests

from nodetide.adapters.sessions import session_for
from nodetide.core.reasons import clock
from nodetide.model.errors import OperationFailed
from nodetide.model.records.history import Incident

Format = Literal["json", "slack", "teams"]

_PATIENCE = 10
_MOST_IN_A_SLACK_BLOCK = 3000


class HttpWebhook:
    def __init__(self, url: str, form: Format, deployment: str) -> None:
        self._url, self._deployment = url, deployment
        self._body = {"json": self._plain, "slack": self._for_slack, "teams": self._for_teams}[form]

    def tell(self, incident: Incident) -> None:
        with session_for(self._url) as session:
            try:
                answer = session.post(self._url, json=self._body(incident), timeout=_PATIENCE, allow_redirects=False)
            except requests.RequestException as error:
                raise OperationFailed(f"The webhook gave no answer ({type(error).__name__}).") from None
        if answer.status_code >= 300:
            raise OperationFailed(f"The webhook answered {answer.status_code}. Check its address and its format.")

    def _plain(self, incident: Incident) -> dict[str, Any]:
        return {
            "status": "resolved" if incident.ended_at else "firing",
            "deployment": self._deployment,
            **incident.model_dump(mode="json", include={"id", "cluster", "began_at", "ended_at"}),
            **incident.problem.model_dump(mode="json", include={"topic", "pool", "reason"}),
            "text": "\n".join(self._lines(incident)),
        }

    def _for_slack(self, incident: Incident) -> dict[str, Any]:
        lines = self._lines(incident)
        texts = ({"type": "plain_text", "text": line[:_MOST_IN_A_SLACK_BLOCK], "emoji": False} for line in lines)
        return {"text": escape(lines[0], quote=False), "blocks": [{"type": "section", "text": text} for text in texts]}

    def _for_teams(self, incident: Incident) -> dict[str, Any]:
        # A TextBlock would read Markdown. A TextRun does not.
        runs = [{"type": "TextRun", "text": line} for line in self._lines(incident)]
        runs[0] |= {"weight": "Bolder", "color": "Good" if incident.ended_at else "Attention"}
        body = [{"type": "RichTextBlock", "inlines": [run]} for run in runs]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": body}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
        return {"type": "message", "attachments": [attachment]}

    def _lines(self, incident: Incident) -> list[str]:
        reason, where = incident.problem.reason, filter(None, (incident.cluster, incident.problem.pool))
        about = f"{reason.code} in {'/'.join(where) or self._deployment}"
        if incident.ended_at:
            return [f"Resolved: {about}", f"It began at {clock(incident.began_at)}: {reason.message}"]
        return [f"nodetide: {about}", reason.message or reason.code, reason.advice]
