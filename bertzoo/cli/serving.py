"""The command that serves a model over HTTP."""

import gc
import ipaddress
import socket
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.printing import say


def serve(
    model: shared.Model,
    host: Annotated[str, Option(help="Other machines reach 0.0.0.0.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    api_key: Annotated[
        str | None, Option(envvar="BERTZOO_API_KEY", help="What clients send as a Bearer token.")
    ] = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Let anyone who can reach --host use it without a key.")
    ] = False,
    dtype: shared.Dtype = "float32",
    no_answer: shared.NoAnswer = False,
    auto_truncate: Annotated[
        bool,
        Option("--auto-truncate", help="Truncate a text that does not fit, and not refuse it."),
    ] = False,
    max_body_bytes: Annotated[int, Option(min=1, help="In a request.")] = 5_000_000,
    max_texts: Annotated[int, Option(min=1, help="In a request.")] = 2048,
    max_requests: Annotated[int, Option(min=1, help="Accepted and not yet answered.")] = 512,
    max_batch_tokens: Annotated[
        int | None, Option(min=1, help="In one call of the model. By default it suits the device.")
    ] = None,
) -> None:
    """Serve a model over HTTP, with OpenAI's, Cohere's and text-embeddings-inference's routes."""
    try:
        import uvicorn

        from bertzoo.serving.batcher import Limits
    except ImportError as error:
        raise ImportError(f"Install bertzoo with the extra [serve]: {error}.") from None
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except socket.gaierror as error:
        raise OSError(f"--host {host} is no address: {error.strerror}.") from None
    is_open = not api_key and not no_auth
    if is_open and not ipaddress.ip_address(address[0]).is_loopback:
        raise ValueError(
            f"Other machines can reach {host}. Set BERTZOO_API_KEY, or pass --api-key or --no-auth."
        )
    with socket.socket(family, proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:  # now, so that a port in use is known before the model loads
            listener.bind(address)
        except OSError as error:
            raise OSError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
        from bertzoo.backends import hardware
        from bertzoo.serving.app import make_app

        options: dict[str, Any] = {"no_answer": True} if no_answer else {}
        served = bertzoo.presets.load(model, dtype=dtype, **options)
        budget = max_batch_tokens or hardware.inference_batch(0)[0]
        limits = Limits(max_body_bytes, max_texts, max_requests, budget)
        hosts = {"localhost", "127.0.0.1", "::1", host.lower()} if is_open else None
        name = Path(model).resolve().name if Path(model).exists() else model  # and no local path
        app = make_app(served, name, limits, api_key, hosts, auto_truncate)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

        class Server(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                gc.freeze()  # a full collection would stall every request while it walks the model
                say(f"Serving {name} ({hardware.describe()}) at {url}. Try it at {url}/docs")

        say("Warming up.")
        Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
