"""Each sender is given an address and a credential, and is otherwise left on its defaults."""

import hmac
import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest
from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent
from harness import PATIENCE_SECONDS
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

HERE = Path(__file__).parent


def run(*command, **settings):
    done = subprocess.run(
        command, cwd=HERE, env=os.environ | settings, capture_output=True, text=True, timeout=300, check=False
    )
    # A sender that dislikes a reply says so only here.
    assert (done.returncode, done.stderr) == (0, "")


def post(url, body, headers):
    httpx.post(url, content=body, headers=headers, timeout=PATIENCE_SECONDS).raise_for_status()


def new_token(wadi, topic):
    request = {"allow": f"produce:{topic}", "expires_ms": int(time.time() + 3600) * 1000}
    return wadi.call("POST", "/v1/tokens", request)["token"]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_opentelemetry_exports_traces_logs_and_metrics(wadi, topic, key, compression):
    run(
        sys.executable,
        "export_telemetry.py",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"{wadi.url}/v1/topics/{topic}/ingest",
        OTEL_EXPORTER_OTLP_HEADERS=f"authorization=Bearer%20{key}",
        **({"OTEL_EXPORTER_OTLP_COMPRESSION": compression} if compression else {}),
    )

    records = wadi.read(topic)
    assert [dict(record.headers) for record in records] == [
        {"content-type": b"application/x-protobuf", "otlp-signal": signal}
        for signal in [b"traces", b"logs", b"metrics"]
    ]
    [span] = ExportTraceServiceRequest.FromString(records[0].value).resource_spans[0].scope_spans[0].spans
    [log] = ExportLogsServiceRequest.FromString(records[1].value).resource_logs[0].scope_logs[0].log_records
    [metric] = ExportMetricsServiceRequest.FromString(records[2].value).resource_metrics[0].scope_metrics[0].metrics
    assert (span.name, log.body.string_value) == ("checkout", "paid\nin full")
    assert (metric.name, metric.sum.data_points[0].as_int) == ("orders", 3)


@pytest.mark.parametrize("mode", ["binary", "structured"])
@pytest.mark.parametrize(
    ("content_type", "data"),
    [
        ("application/json", {"id": 1234567890123456789}),
        ("text/plain", "one\ntwo"),
        ("application/octet-stream", b"\xff\x00\x1f\x8b"),
        (None, {"total": 12}),
        (None, None),
    ],
)
def test_a_cloud_event_is_stored_as_its_kafka_binding_would_write_it(wadi, topic, key, mode, content_type, data):
    attributes = {
        "id": "1",
        "specversion": "1.0",
        "type": "shop.order",
        "source": "https://shop.example/a%20b?c=d",
        "subject": 'Zoë said "100%"',
        "time": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
        "partitionkey": "zoë",
    }
    event = CloudEvent(attributes | ({"datacontenttype": content_type} if content_type else {}), data)
    message = getattr(http, f"to_{mode}_event")(event)
    post(f"{wadi.url}/v1/topics/{topic}/ingest", message.body, message.headers | {"Authorization": f"Bearer {key}"})

    [record] = wadi.read(topic)
    expected = getattr(kafka, f"to_{mode}_event")(event)
    assert (record.key, record.value or b"") == (expected.key.encode(), expected.value)
    read = kafka.from_kafka_event(kafka.KafkaMessage(dict(record.headers), record.key, record.value or b""))
    assert read.get_attributes() == event.get_attributes()
    assert read.get_data() == kafka.from_kafka_event(expected).get_data()


@pytest.mark.parametrize("batching", [{}, {"batch": True, "batchCount": 3}])
@pytest.mark.parametrize("credential", ["key", "token"])
def test_winston_logs_a_record_for_each_entry(wadi, topic, key, batching, credential):
    path = f"/v1/topics/{topic}/ingest?key_field=user"
    options = {
        "key": {"path": path, "auth": {"bearer": key}},
        "token": {"path": f"{path}&token={new_token(wadi, topic)}"},
    }[credential]
    run("node", "log_with_winston.mjs", json.dumps({"host": "127.0.0.1", "port": wadi.port} | options | batching))

    # Without batching, the three requests race.
    stored = sorted(
        ((record.key, json.loads(record.value)) for record in wadi.read(topic)), key=lambda it: it[1]["level"]
    )
    assert stored == [
        (b"ann", {"level": "error", "message": "failed", "user": "ann", "codes": [1, 2]}),
        (b"ann", {"level": "info", "message": "signed in", "user": "ann"}),
        (b"bob", {"level": "warn", "message": "naïve\nsecond line", "user": "bob"}),
    ]


PAYLOAD = '{\r\n  "zen": "caf\\u00e9 ☕",  "id": 1.50\r\n}\n'


@pytest.mark.parametrize(
    ("content_type", "body"),
    [("application/json", PAYLOAD), ("application/x-www-form-urlencoded", urlencode({"payload": PAYLOAD}))],
)
def test_a_github_signature_holds_for_the_stored_bytes(wadi, server, topic, content_type, body):
    def sign(data):
        return b"sha256=" + hmac.new(b"the hook's secret", data, "sha256").hexdigest().encode()

    manual = (HERE.parents[1] / "docs/ingest.md").read_text()
    query, token = manual.split("| GitHub | `")[1].split("`")[0], new_token(wadi, topic)
    headers = {
        "Content-Type": content_type,
        "X-GitHub-Event": "ping",
        "X-GitHub-Delivery": "72d3162e-cc78-11e3-81ab-4c9367dc0958",
        "X-Hub-Signature-256": sign(body.encode()),
    }
    for _delivery_and_redelivery in range(2):
        post(f"{wadi.url}/v1/topics/{topic}/ingest?{query}&token={token}", body.encode(), headers)

    [record] = wadi.read(topic)
    assert dict(record.headers) == {
        "content-type": content_type.encode(),
        "x-github-event": b"ping",
        "x-hub-signature-256": sign(record.value),
    }
    log = server.log.read_text()
    assert "/ingest" in log and token not in log
