"""Runs commands in forks of one process that has imported torch and fairseq.

The docs and the tests of several workers hold some hundred commands, and those imports would be
most of their time. Each command still gets a process of its own, which imports this package by
itself, and dies with its caller.

    warm_start.py serve SOCKET
    warm_start.py SOCKET SCRIPT_OR_MODULE ARGUMENTS...
"""

import json
import os
import socket
import sys


def serve(address):
    import gc
    import signal

    import fairseq  # noqa: F401
    import torch._dynamo  # noqa: F401  Optimizers import it on first use.

    gc.freeze()  # Or each fork's collections would copy all these modules' pages.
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
    message, streams, *_ = socket.recv_fds(connection, 1 << 17, 3)
    if child := os.fork():
        watch(child, connection)
    become(message, streams)


def watch(child, connection):
    import signal
    import threading

    def follow_caller():
        connection.recv(1)
        os.kill(child, signal.SIGKILL)

    threading.Thread(target=follow_caller).start()
    try:
        connection.send(b"1" if os.waitpid(child, 0)[1] else b"0")
    finally:
        os._exit(0)


def become(message, streams):
    import logging
    import runpy

    folder, environment, sys.argv = json.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    os.chdir(folder)
    os.environ.update(environment)
    logging.root.handlers.clear()  # Importing fairseq added one.
    logging.root.setLevel(logging.WARNING)
    if os.sep in sys.argv[0]:
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def call(address, *command):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        message = json.dumps([os.getcwd(), dict(os.environ), command]).encode()
        socket.send_fds(connection, [message], [0, 1, 2])
        sys.exit(connection.recv(1) != b"0")


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1] == "serve" else call(*sys.argv[1:])
