"""Log records as one line of JSON each, with the trace that they belong to."""

import json
import logging
import traceback
from datetime import UTC, datetime

from opentelemetry import trace
from opentelemetry._logs import Logger, SeverityNumber

from nodetide.model.reasons import fit_to_store

_FIELDS = ("cluster", "pool", "node", "vm", "size", "request")
# At INFO these log every call, and at DEBUG bodies and addresses, with tokens and signatures in them.
_SDKS = ("core", "data", "identity", "mgmt", "monitor", "servicebus", "storage")
_TALKATIVE = (*(f"azure.{name}" for name in _SDKS), "msal", "urllib3")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "logger": record.name, "message": _message_of(record)}
        if (span := trace.get_current_span().get_span_context()).is_valid:
            line |= {"trace_id": trace.format_trace_id(span.trace_id), "span_id": trace.format_span_id(span.span_id)}
        return json.dumps(line | _fields_of(record))


class ToCollector(logging.Handler):
    def __init__(self, logger: Logger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        name = {"WARNING": "WARN", "CRITICAL": "FATAL"}.get(record.levelname, record.levelname)
        self._logger.emit(
            timestamp=int(record.created * 1e9),
            severity_number=SeverityNumber[name],
            severity_text=name,
            body=_message_of(record),
            attributes=_fields_of(record),
        )


def set_up_logs(level: str) -> None:
    """The handlers are the Functions worker's own."""
    root = logging.getLogger()
    for handler in root.handlers:
        handler.setFormatter(JsonLines())
    # The Functions library logs each whole HTTP answer there at DEBUG, keys included.
    root.addFilter(lambda record: record.levelno > logging.DEBUG)
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("nodetide").setLevel(level)


def _message_of(record: logging.LogRecord) -> str:
    return _fit_to_send(record.getMessage())


def _fields_of(record: logging.LogRecord) -> dict[str, str]:
    fields = {name: str(value) for name in _FIELDS if (value := getattr(record, name, None)) is not None}
    if record.exc_info:
        fields["exception"] = "".join(traceback.format_exception(*record.exc_info))
    return {name: _fit_to_send(text) for name, text in fields.items()}


def _fit_to_send(text: str) -> str:
    return fit_to_store(text)
