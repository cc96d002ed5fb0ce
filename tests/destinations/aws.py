"""moto, with its check of signatures on, and Amazon's own client to read from it."""

import contextlib
import functools
import json
import sys
import urllib.request

import boto3
import botocore.config

from tests.harness import free_port
from tests.harness.brokers import serving

REGION = "eu-west-1"
ALLOW_ALL = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
# Nothing of the machine's own AWS setup may be looked for.
ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}


class Moto:
    def __init__(self, port):
        self.port, self._session = port, boto3.Session()
        self.client = functools.cache(self._client)
        self.credentials = {"access_key_id": "setup", "secret_access_key": "setup"}
        self._iam = self._client("iam")
        self.powerless = self._add_user("powerless")
        self.credentials = self._add_user("publisher")
        self._iam.put_user_policy(UserName="publisher", PolicyName="all", PolicyDocument=json.dumps(ALLOW_ALL))
        trust = json.dumps(ALLOW_ALL)
        self.role = self._iam.create_role(RoleName="publisher", AssumeRolePolicyDocument=trust)["Role"]["Arn"]
        self._iam.put_role_policy(RoleName="publisher", PolicyName="all", PolicyDocument=json.dumps(ALLOW_ALL))
        check_from_now = urllib.request.Request(f"{self.url}/moto-api/reset-auth", b"0", {"content-type": "text/plain"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(check_from_now).close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def _client(self, service):
        keys = {f"aws_{name}": value for name, value in self.credentials.items()}
        direct = botocore.config.Config(proxies={}, retries={"max_attempts": 0})
        return self._session.client(service, REGION, endpoint_url=self.url, config=direct, **keys)

    def _add_user(self, name):
        self._iam.create_user(UserName=name)
        key = self._iam.create_access_key(UserName=name)["AccessKey"]
        return {"access_key_id": key["AccessKeyId"], "secret_access_key": key["SecretAccessKey"]}

    def create_queue(self, name):
        """Its URL and its ARN."""
        sqs = self.client("sqs")
        url = sqs.create_queue(QueueName=name, Attributes={"FifoQueue": "true"} if name.endswith(".fifo") else {})[
            "QueueUrl"
        ]
        return url, sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]

    def drain(self, url):
        sqs, messages = self.client("sqs"), []
        everything = {
            "MessageAttributeNames": ["All"],
            "MessageSystemAttributeNames": ["All"],
            "MaxNumberOfMessages": 10,
        }
        while more := sqs.receive_message(QueueUrl=url, **everything).get("Messages"):
            messages += more
            handles = [{"Id": str(n), "ReceiptHandle": message["ReceiptHandle"]} for n, message in enumerate(more)]
            sqs.delete_message_batch(QueueUrl=url, Entries=handles)
        return messages


@contextlib.contextmanager
def moto_server():
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port, env=ISOLATED):
        yield Moto(port)
