"""Sets OpenTelemetry up from the standard settings. Exporters run in threads of their own, and drop what piles up."""

import atexit
import logging
import os
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

from azure.core.settings import settings as sdk_settings
from opentelemetry import metrics, trace
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from nodetide.adapters.logs import ToCollector

log = logging.getLogger(__name__)

_OTLP = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
    "LOGS": ("_log_exporter", "OTLPLogExporter"),
}
# The Functions host sends the logs there itself.
_INSIGHTS = {"TRACES": "AzureMonitorTraceExporter", "METRICS": "AzureMonitorMetricExporter"}
# Left on, that exporter asks the metadata service, and calls two more of Microsoft's endpoints.
_INSIGHTS_EXTRAS = ("STATSBEAT_DISABLED_ALL", "CONTROLPLANE_DISABLED", "SDKSTATS_DISABLED")
_SECONDS_TO_FLUSH_AT_EXIT = 2


def set_up_telemetry(deployment: str) -> None:
    """An invalid setting must cost the telemetry, and not the scaling."""
    try:
        _set_up(deployment)
    except Exception as error:
        log.error("There is no telemetry: %s", error)


def _set_up(deployment: str) -> None:
    # The SDKs' spans would hold signed addresses, and outnumber ours many times.
    sdk_settings.tracing_enabled = False
    own = Resource.create({"service.name": "nodetide", "service.namespace": deployment})
    resource = own.merge(OTELResourceDetector().detect())
    # Even with no exporter, so that log lines have trace ids.
    tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
    for processor in _senders("TRACES", BatchSpanProcessor):
        tracers.add_span_processor(processor)
    trace.set_tracer_provider(tracers)
    providers: list[TracerProvider | MeterProvider | LoggerProvider] = [tracers]
    if readers := _senders("METRICS", PeriodicExportingMetricReader):
        providers.append(meters := MeterProvider(readers, resource, shutdown_on_exit=False))
        metrics.set_meter_provider(meters)
    for processor in _senders("LOGS", BatchLogRecordProcessor):
        providers.append(loggers := LoggerProvider(resource, shutdown_on_exit=False))
        loggers.add_log_record_processor(processor)
        logging.getLogger("nodetide").addHandler(ToCollector(loggers.get_logger("nodetide")))
    _flush_at_exit(providers)


def _senders(signal: str, around: Callable[[Any], object]) -> list[Any]:
    if os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower() == "none":
        return []
    found = []
    for make in (_otlp_exporter, _insights_exporter):
        try:
            found += [around(exporter)] if (exporter := make(signal)) else []
        except Exception as error:
            log.error("The %s are not exported: %s", signal.lower(), error)
    return found


def _otlp_exporter(signal: str) -> Any:
    def setting(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")

    if not (setting("ENDPOINT") or "otlp" in os.environ.get(f"OTEL_{signal}_EXPORTER", "")):
        return None
    if setting("PROTOCOL") not in (None, "http/protobuf"):
        raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf.")
    module, name = _OTLP[signal]
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.http.{module}"), name)()


def _insights_exporter(signal: str) -> Any:
    if signal not in _INSIGHTS or not os.environ.get("APPLICATIONINSIGHTS_CONNECTION_STRING"):
        return None
    for name in _INSIGHTS_EXTRAS:
        os.environ.setdefault(f"APPLICATIONINSIGHTS_{name}", "true")
    return getattr(import_module("azure.monitor.opentelemetry.exporter"), _INSIGHTS[signal])(
        disable_offline_storage=True
    )


def _flush_at_exit(providers: list[TracerProvider | MeterProvider | LoggerProvider]) -> None:
    """The SDK's own way waits long for a dead collector. Python starts no thread at exit, so this one stands by."""
    exiting = threading.Event()

    def flush() -> None:
        exiting.wait()
        for provider in providers:
            provider.force_flush()

    thread = threading.Thread(target=flush, daemon=True)
    thread.start()
    atexit.register(thread.join, _SECONDS_TO_FLUSH_AT_EXIT)
    atexit.register(exiting.set)
