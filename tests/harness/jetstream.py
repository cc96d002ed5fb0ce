"""The official NATS client, called without async."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import nats
from nats.js import JetStreamContext
from nats.js.api import RawStreamMsg

from .brokers import PASSWORD, USERNAME

T = TypeVar("T")


class JetStream:
    def __init__(self, port: int, tls: ssl.SSLContext | None = None, **login: Any) -> None:
        self._url = f"nats://127.0.0.1:{port}"
        self._options = {"tls": tls, **(login or {"user": USERNAME, "password": PASSWORD})}

    def _run(self, work: Callable[[JetStreamContext], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with await nats.connect(self._url, **self._options) as client:
                return await work(client.jetstream())

        return asyncio.run(connected())

    def add_stream(self, name: str, **options: Any) -> None:
        """It takes the subjects under its name."""
        self._run(lambda context: context.add_stream(name=name, subjects=[f"{name}.>"], **options))

    def count(self, stream: str) -> int:
        return self._run(lambda context: context.stream_info(stream)).state.messages

    def read(self, stream: str) -> list[RawStreamMsg]:
        async def read_all(context: JetStreamContext) -> list[RawStreamMsg]:
            count = (await context.stream_info(stream)).state.messages
            return [await context.get_msg(stream, number) for number in range(1, count + 1)]

        return self._run(read_all)
