"""Runs confluent-kafka's serializers for python_test.go.

Usage: peer.py REGISTRY_URL. Reads a JSON list of jobs and writes a JSON list of results. A job
with data decodes it, with only the writer's schema from the registry. One without encodes the
sample of its kind.
"""

import base64
import datetime
import decimal
import json
import sys
from collections.abc import Callable
from typing import Any

from confluent_kafka import schema_registry as sr
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.api.distribution_pb2 import Distribution
from google.api.monitored_resource_pb2 import MonitoredResource

SAMPLES: dict[str, Any] = {
    "avro": {
        "id": 2**53 + 1,
        "placed": datetime.datetime(2026, 1, 2, 3, 4, 5, 6, datetime.timezone.utc),
        "total": decimal.Decimal("12.50"),
        "note": "naïve <b>",
        "tags": ["a", "b"],
        "to": {"city": "Oslo"},
    },
    "avro-bytes": b"raw",
    "protobuf": MonitoredResource(type="vm", labels={"zone": "b"}),
    "protobuf-nested": Distribution.BucketOptions.Linear(width=2),
    "json": {"id": 2**53 + 1, "to": {"city": "Oslo"}},
}

STRATEGIES = [
    sr.topic_subject_name_strategy,
    sr.record_subject_name_strategy,
    sr.topic_record_subject_name_strategy,
]

Job = dict[str, Any]


def schema_of(client: sr.SchemaRegistryClient, job: Job, kind: str) -> sr.Schema:
    references = []
    for name, text in (job["references"] or {}).items():
        client.register_schema(name, sr.Schema(text, kind))
        references.append(sr.SchemaReference(name, name, 1))
    return sr.Schema(job["schema"], kind, references)


def encode(client: sr.SchemaRegistryClient, job: Job) -> Job:
    sample = SAMPLES[job["kind"]]
    conf: dict[str, Any] = {"subject.name.strategy": STRATEGIES[job["strategy"]]}
    if job["inHeader"]:
        conf["schema.id.serializer"] = sr.header_schema_id_serializer
    serializer: Callable[..., bytes]
    if job["kind"].startswith("avro"):
        serializer = AvroSerializer(client, schema_of(client, job, "AVRO"), conf=conf)
    elif job["kind"] == "json":
        serializer = JSONSerializer(schema_of(client, job, "JSON"), client, conf=conf)
    else:
        serializer = ProtobufSerializer(type(sample), client, conf)
    headers: list[tuple[str, bytes]] = []
    data = serializer(sample, SerializationContext(job["topic"], MessageField.VALUE, headers))
    return {
        "data": base64.b64encode(data).decode(),
        "headers": [{"key": key, "value": base64.b64encode(value).decode()} for key, value in headers],
    }


def decode(client: sr.SchemaRegistryClient, job: Job) -> Job:
    sample = SAMPLES[job["kind"]]
    conf = {"subject.name.strategy": sr.topic_subject_name_strategy}
    deserializer: Callable[..., Any]
    if job["kind"].startswith("avro"):
        deserializer = AvroDeserializer(client, conf=conf)
    elif job["kind"] == "json":
        deserializer = JSONDeserializer(None, schema_registry_client=client, conf=conf)
    else:
        deserializer = ProtobufDeserializer(type(sample), conf, client)
    got = deserializer(base64.b64decode(job["data"]), SerializationContext(job["topic"], MessageField.VALUE))
    return {"matches": got == sample, "got": repr(got)}


def main() -> None:
    results = []
    for job in json.load(sys.stdin):
        # A new client for each job, so that no answer comes from a cache.
        with sr.SchemaRegistryClient({"url": sys.argv[1]}) as client:
            results.append(decode(client, job) if job["data"] else encode(client, job))
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
