"""For each type of connection: a new place at its server, a gate before that, and how to read what has arrived."""

import json
import uuid
from typing import Any, NamedTuple
from urllib.parse import unquote

import pika
import redis
import standardwebhooks

from tests.harness.brokers import LOGIN, PASSWORD, USERNAME
from tests.harness.jetstream import JetStream

from . import fakes
from .aws import REGION
from .gate import Gate
from .kafka import KafkaGate

ONCE = {"kind": "schedule", "delays": []}
QUICKLY = {"kind": "fixed", "delay": "100ms", "max_attempts": 50}


class Arrival(NamedTuple):
    body: bytes
    attributes: dict[str, str]
    raw: Any

    @property
    def id(self):
        return self.attributes["webhook-id"]

    def verify(self, secret):
        standardwebhooks.Webhook(secret).verify(self.body, self.attributes)


class Target:
    """A subclass's `prepare` sets `config` and `keys`. `server` gives the fixture of that name."""

    credentials = LOGIN
    secret_name = "password"

    def __init__(self, server, stack, suffix=""):
        self.name = f"t{uuid.uuid4().hex[:12]}{suffix}"
        self.gates, self._stack = [], stack
        self.prepare(server)

    @property
    def type(self):
        return type(self).__name__.lower()

    @property
    def wrong_credentials(self):
        return self.credentials | {self.secret_name: "wr0ng-secret-value"}

    def gate(self, port, *arguments, kind=Gate):
        self.gates.append(self._stack.enter_context(kind(port, *arguments)))
        return f"127.0.0.1:{self.gates[-1].port}"

    def set_gates(self, mode):
        for gate in self.gates:
            gate.set(mode)

    def count(self, measure):
        return sum(getattr(gate, measure) for gate in self.gates)

    def declare(self, db, credentials=None, **config):
        return db.call("create_connection", "events", self.type, self.config | config, credentials or self.credentials)

    def endpoint(self, db, tenant="acme", keys=None, **options):
        return db.create_endpoint(
            None, tenant, destination={"connection": "events", **self.keys, **(keys or {})}, **options
        )

    def attach(self, db, **options):
        self.declare(db)
        return self.endpoint(db, **options)

    def ids(self):
        return [arrival.id for arrival in self.read()]


class Redis(Target):
    def prepare(self, server):
        self.ports = server("redis_ports")
        self.client = self._stack.enter_context(redis.Redis("127.0.0.1", self.ports.plain, 2, PASSWORD, protocol=2))
        self.config, self.keys = {"url": f"redis://{self.gate(self.ports.plain)}/2"}, {"stream": self.name}

    def read(self):
        entries = [fields for _, fields in self.client.xrange(self.name)]
        return [
            Arrival(fields.pop(b"body"), {k.decode(): v.decode() for k, v in fields.items()}, None)
            for fields in entries
        ]


class Nats(Target):
    def prepare(self, server):
        port = server("nats_port")
        self.client = JetStream(port)
        self.client.add_stream(self.name)
        self.config, self.keys = {"url": f"nats://{self.gate(port)}"}, {"prefix": self.name}

    def read(self):
        def attributes(message):
            return {name: unquote(value) for name, value in message.headers.items() if name != "Nats-Msg-Id"}

        return [Arrival(message.data, attributes(message), message) for message in self.client.read(self.name)]


class RabbitMq(Target):
    def prepare(self, server):
        self.ports = server("rabbitmq_ports")
        address = pika.ConnectionParameters(
            "127.0.0.1", self.ports.plain, "shop/eu", pika.PlainCredentials(USERNAME, PASSWORD)
        )
        self.channel = self._stack.enter_context(pika.BlockingConnection(address)).channel()
        self.channel.exchange_declare(self.name, "topic")
        self.channel.queue_declare(self.name, durable=True)
        self.channel.queue_bind(self.name, self.name, "order.#")
        self.channel.queue_bind(self.name, self.name, "hookline.batch")
        self.config, self.keys = {"url": f"amqp://{self.gate(self.ports.plain)}/shop%2Feu"}, {"exchange": self.name}

    def read(self):
        messages = iter(lambda: self.channel.basic_get(self.name, auto_ack=True), (None, None, None))
        return [Arrival(body, properties.headers, (method, properties)) for method, properties, body in messages]


class Kafka(Target):
    def prepare(self, server):
        self.cluster = server("kafka_cluster")
        self.cluster.create_topic(self.name, partitions=5)
        self.config, self.keys = {"brokers": self.front()}, {"topic": self.name}

    def front(self, tls=None):
        siblings = {}
        return [self.gate(port, siblings, tls, kind=KafkaGate) for port in self.cluster.ports]

    def read(self):
        records = self.cluster.read(self.name)
        return [Arrival(record.value(), {k: v.decode() for k, v in record.headers()}, record) for record in records]


class Aws(Target):
    secret_name = "secret_access_key"

    def prepare(self, server):
        self.moto = server("moto")
        self.credentials = self.moto.credentials
        self.config = {"region": REGION, "endpoint_url": f"http://{self.gate(self.moto.port)}"}
        self.keys = self.create()

    def read(self):
        def attributes(message):
            return {name: value["StringValue"] for name, value in message["MessageAttributes"].items()}

        return [
            Arrival(message["Body"].encode(), attributes(message), message) for message in self.moto.drain(self.queue)
        ]


class Sqs(Aws):
    def create(self):
        self.queue, _ = self.moto.create_queue(self.name)
        return {"queue_url": self.queue}


class Sns(Aws):
    def create(self):
        sns, (self.queue, queue_arn) = self.moto.client("sns"), self.moto.create_queue(self.name)
        arn = sns.create_topic(Name=self.name, Attributes={"FifoTopic": "true"} if "." in self.name else {})["TopicArn"]
        sns.subscribe(TopicArn=arn, Protocol="sqs", Endpoint=queue_arn, Attributes={"RawMessageDelivery": "true"})
        return {"topic_arn": arn}


class EventBridge(Aws):
    def create(self):
        events, (self.queue, queue_arn) = self.moto.client("events"), self.moto.create_queue(self.name)
        events.create_event_bus(Name=self.name)
        events.put_rule(Name=self.name, EventBusName=self.name, EventPattern='{"source": ["hookline", "shop"]}')
        events.put_targets(Rule=self.name, EventBusName=self.name, Targets=[{"Id": "queue", "Arn": queue_arn}])
        return {"event_bus_name": self.name}

    def read(self):
        def arrival(event):
            fields = {name: value for name, value in event["detail"].items() if name not in ("body", "rawBody")}
            attributes = {"".join(f"-{c.lower()}" if c.isupper() else c for c in name): v for name, v in fields.items()}
            return Arrival(event["detail"]["rawBody"].encode(), attributes, event)

        return [arrival(json.loads(message["Body"])) for message in self.moto.drain(self.queue)]


class S3(Aws):
    def create(self):
        self.moto.client("s3").create_bucket(Bucket=self.name, CreateBucketConfiguration={"LocationConstraint": REGION})
        return {"bucket": self.name, "prefix": "events/"}

    def read(self):
        def arrival(key):
            found = self.moto.client("s3").get_object(Bucket=self.name, Key=key)
            attributes = found["Metadata"] | {"tenant-id": unquote(found["Metadata"]["tenant-id"])}
            return Arrival(found["Body"].read(), attributes, found | {"Key": key})

        return [
            arrival(item["Key"]) for item in self.moto.client("s3").list_objects(Bucket=self.name).get("Contents", [])
        ]


class PubSub(Target):
    def prepare(self, server):
        self.fake, self.receiver = fakes.FakePubSub(), server("receiver")
        self.receiver.script("*", self.fake)
        self.name += "+50%"
        self.fake.topics[self.name] = []
        self.credentials = {"service_account": fakes.key_file()}
        self.config = {"endpoint_url": f"http://{self.gate(self.receiver.port)}"}
        self.keys = {"topic": f"projects/shop/topics/{self.name}"}

    @property
    def wrong_credentials(self):
        return {"service_account": fakes.key_file("wrong")}

    def read(self):
        return [Arrival(message["data"], message["attributes"], message) for message in self.fake.topics[self.name]]


class ServiceBus(Target):
    credentials = fakes.SAS_LOGIN
    secret_name = "key"

    def prepare(self, server):
        self.fake, self.receiver = fakes.FakeServiceBus(), server("receiver")
        self.receiver.script("*", self.fake)
        self.fake.entities[self.name] = []
        self.config, self.keys = {"url": f"http://{self.gate(self.receiver.port)}"}, {"queue_or_topic": self.name}

    def read(self):
        return [Arrival(sent["Body"].encode(), sent["UserProperties"], sent) for sent in self.fake.entities[self.name]]


ALL = [Sqs, Sns, EventBridge, S3, PubSub, ServiceBus, Kafka, RabbitMq, Nats, Redis]


def delivered(db, *arguments, **options):
    message_id = db.send(*arguments, **options)
    db.wait_status(message_id)
    return message_id


def first_attempt(db, *arguments, **options):
    return db.wait_attempts(1, db.send(*arguments, **options))[0]
