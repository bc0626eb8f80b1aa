"""`translate` on a file, with one core and with two, and `serve` with many clients on two."""

import argparse
import asyncio
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import fairseq_levt
from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines

COMMAND = [sys.executable, "-m", "fairseq_levt"]


def translate_file(model: str, lines: list[str], cores: list[int]) -> float:
    """Return the lines a second of one whole command, including its start."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        flags = f"--cpu --threads {len(cores)} --input {folder}/input --output {folder}/output"
        start = time.perf_counter()
        subprocess.run(
            [*COMMAND, "translate", model, *flags.split()],
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            check=True,
        )
        return len(lines) / (time.perf_counter() - start)


async def client(port: int, bodies: Iterator[bytes]) -> int:
    """Send requests one after another on one connection. Return how many failed."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = "POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    failures = 0
    for body in bodies:
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1]))
        failures += not answer.startswith(b"HTTP/1.1 200")
    writer.close()
    return failures


async def send(port: int, bodies: list[bytes], clients: int) -> int:
    remaining = iter(bodies)
    return sum(await asyncio.gather(*(client(port, remaining) for _ in range(clients))))


def serve(model: str, lines: list[str], cores: list[int], clients: int) -> dict:
    """Send each line as a request. The clients share the server's cores."""
    source, target = fairseq_levt.load(model, device="cpu").model.languages
    bodies = [json.dumps({"q": q, "source": source, "target": target}).encode() for q in lines]
    os.sched_setaffinity(0, cores)
    flags = f"--cpu --port 0 --threads {len(cores)}".split()
    with subprocess.Popen([*COMMAND, "serve", model, *flags], stdout=subprocess.PIPE) as server:
        try:
            port = int(re.search(rb":(\d+)", server.stdout.readline())[1])
            start, failures, megabytes, part = time.perf_counter(), 0, [], -(-len(bodies) // 5)
            for first in range(0, len(bodies), part):
                failures += asyncio.run(send(port, bodies[first : first + part], clients))
                status = Path(f"/proc/{server.pid}/status").read_text()
                megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024)
            rate = len(bodies) / (time.perf_counter() - start)
        finally:
            server.terminate()
    return {"lines/s": rate, "failed": failures, "MB after each fifth": megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--source", type=Path, required=True, help="raw text, which is repeated")
    parser.add_argument("--lines", type=int, default=100_000, help="in the file")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=32)
    args = parser.parse_args()
    cores, text = sorted(os.sched_getaffinity(0))[:2], list(filter(None, read_lines(args.source)))
    lines, requests = (
        list(itertools.islice(itertools.cycle(text), count))
        for count in (args.lines, args.requests)
    )
    print_table(
        [
            {"work": "a file, one core", "lines/s": translate_file(args.model, lines, cores[:1])},
            {"work": "a file, two cores", "lines/s": translate_file(args.model, lines, cores)},
            {"work": "the server"} | serve(args.model, requests, cores, args.clients),
        ]
    )


if __name__ == "__main__":
    main()
