"""A load generator that is cheap enough to share two cores with its server, and checks every reply."""

import asyncio
import statistics
import time
from dataclasses import dataclass, field
from itertools import count

import httptools
import msgspec


@dataclass
class Tally:
    seconds: float = 0
    latencies: list = field(default_factory=list)

    @property
    def rate(self):
        return len(self.latencies) / self.seconds

    @property
    def median(self):
        return statistics.median(self.latencies)

    @property
    def p99(self):
        return sorted(self.latencies)[int(len(self.latencies) * 0.99)]


class Connection(asyncio.Protocol):
    def __init__(self, exchange, numbers, tally, deadline):
        self.exchange, self.numbers, self.tally, self.deadline = exchange, numbers, tally, deadline
        self.parser = httptools.HttpResponseParser(self)
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        self.head = (
            f"POST {self.exchange.path} HTTP/1.1\r\nHost: 127.0.0.1:{transport.get_extra_info('peername')[1]}\r\n"
        )
        self.head += "".join(f"{name}: {value}\r\n" for name, value in self.exchange.headers.items())
        self.head = f"{self.head}Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s".encode()
        self.send()

    def send(self):
        self.number, self.body = next(self.numbers), b""
        request = msgspec.json.encode(self.exchange.request(self.number))
        self.sent_at = time.perf_counter()
        self.transport.write(self.head % (len(request), request))

    def data_received(self, data):
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError as error:
            self.done.set_exception(AssertionError(f"A wrong reply: {self.body[:500]!r} ({error.__context__!r})"))
            self.transport.close()

    def on_body(self, chunk):
        self.body += chunk

    def on_message_complete(self):
        moment = time.perf_counter()
        assert self.parser.get_status_code() == 200
        assert self.exchange.sums(msgspec.json.decode(self.body)) == [
            self.number + b for b in range(self.exchange.calls)
        ]
        self.tally.latencies.append(moment - self.sent_at)
        if moment < self.deadline:
            self.send()
        else:
            self.done.set_result(None)
            self.transport.close()

    def connection_lost(self, error):
        if not self.done.done():
            self.done.set_exception(ConnectionError("The server closed a connection."))


async def press(port, exchange, seconds, connections=32):
    """Each connection sends its next request as soon as the last one is answered."""
    loop, tally, numbers, began = asyncio.get_running_loop(), Tally(), count(1), time.perf_counter()

    async def keep_asking():
        connection = Connection(exchange, numbers, tally, began + seconds)
        await loop.create_connection(lambda: connection, "127.0.0.1", port)
        await connection.done

    async with asyncio.timeout(seconds + 60):
        await asyncio.gather(*(keep_asking() for _ in range(connections)))
    tally.seconds = time.perf_counter() - began
    return tally
