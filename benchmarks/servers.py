"""Starting an embedding server, for the benchmarks. Run as a script, this is the simplest peer."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

_open = build_opener(ProxyHandler({})).open


@contextlib.contextmanager
def running(*command: object) -> Iterator[tuple[str, int]]:
    """Adds `--port`, and yields the URL and the process id once /health answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*map(str, command), "--port", str(port)], stdout=sys.stderr) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    _open(f"http://127.0.0.1:{port}/health").close()
                    break
                time.sleep(0.2)
            else:
                sys.exit(f"{command[0]} did not start.")
            yield f"http://127.0.0.1:{port}", process.pid
        finally:
            process.terminate()


def post(url: str, body: Any) -> Any:
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with _open(request) as answer:
        return json.load(answer)


def sentence_transformers_behind_fastapi(name: str, dtype: str, port: int) -> None:
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import JSONResponse
    from sentence_transformers import SentenceTransformer

    model, app = SentenceTransformer(name, model_kwargs={"dtype": dtype}), FastAPI()
    app.get("/health")(lambda: None)

    @app.post("/v1/embeddings")
    async def embeddings(body: dict[str, Any]) -> JSONResponse:  # in threads it is slower
        vectors = model.encode(body["input"]).tolist()
        return JSONResponse({"data": [{"embedding": each} for each in vectors]})

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    sentence_transformers_behind_fastapi(sys.argv[1], sys.argv[2], int(sys.argv[4]))
