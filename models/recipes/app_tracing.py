"""Tracing with OpenTelemetry's own FastAPI instrumentation. A request's span continues the trace in its `traceparent`.

    pip install opentelemetry-sdk opentelemetry-instrumentation-fastapi
    rawserve serve --setup models.recipes.app_tracing:setup

It prints each span as a line of JSON. To send them to a collector, use the exporter of `opentelemetry-exporter-otlp`.
"""

from fastapi import FastAPI
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter


def setup(app: FastAPI) -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "rawserve"}))
    exporter = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\n")
    provider.add_span_processor(BatchSpanProcessor(exporter))
    FastAPIInstrumentor.instrument_app(
        app, tracer_provider=provider, excluded_urls="healthz,readyz,metrics", exclude_spans=["receive", "send"]
    )
    app.router.on_shutdown.append(provider.shutdown)  # The last spans leave before the process ends.
