"""Runs console scripts in forks of one process that has imported torch and fairseq.

The docs hold about a hundred commands, and those imports would be most of their time. Each command
still gets a process of its own, and imports this package by itself.

    warm_start.py serve SOCKET
    warm_start.py SOCKET SCRIPT ARGUMENTS...
"""

import json
import os
import socket
import sys


def serve(address):
    import signal

    import fairseq  # noqa: F401
    import torch._dynamo  # noqa: F401  Optimizers import it on first use.

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(address)
        server.listen()
        print("ready", flush=True)
        while True:
            connection, _ = server.accept()
            if not os.fork():
                break
            connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if child := os.fork():
        connection.send(b"1" if os.waitpid(child, 0)[1] else b"0")
        os._exit(0)
    become(connection)


def become(connection):
    import logging
    import runpy

    message, streams, *_ = socket.recv_fds(connection, 1 << 17, 3)
    folder, environment, sys.argv = json.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, encoding="utf-8", closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    os.chdir(folder)
    os.environ.update(environment)
    logging.root.handlers.clear()  # Importing fairseq added one.
    logging.root.setLevel(logging.WARNING)
    runpy.run_path(sys.argv[0], run_name="__main__")


def call(address, *command):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        message = json.dumps([os.getcwd(), dict(os.environ), command]).encode()
        socket.send_fds(connection, [message], [0, 1, 2])
        sys.exit(connection.recv(1) != b"0")


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1] == "serve" else call(*sys.argv[1:])
