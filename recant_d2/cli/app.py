"""`recant app`."""

import argparse
import errno
import socket

from ..errors import RecantError
from .options import add_model_arguments, load_predictor, require_extra

DEFAULT_PORTS = range(7860, 7960)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--port", type=int, help="default: the first free port from 7860")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; the server has no authentication (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    require_extra("app", "starlette", "uvicorn", "python_multipart")
    with open_listening_socket(args.host, args.port) as listener:
        predictor = load_predictor(args)

        from ..app.server import build_server

        server = build_server(predictor)
        host = f"[{args.host}]" if listener.family == socket.AF_INET6 else args.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        print(f"Serving the playground and POST /api/predict at {url}", flush=True)
        server.run(sockets=[listener])


def open_listening_socket(host: str, port: int | None) -> socket.socket:
    """Listen on `port`, or with None, on the first free port of `DEFAULT_PORTS`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in DEFAULT_PORTS if port is None else [port]:
        if not 0 <= candidate < 1 << 16:
            raise RecantError(f"--port is {candidate}, but must be from 0 to 65535.")
        try:
            listener = socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
            raise RecantError(f"Cannot listen: {error}. Check --host and --port.") from None
        # Inherited by each connection. Nagle's algorithm would delay a response by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    raise RecantError(f"Port {candidate} on {host} is in use. Choose another with --port.")
