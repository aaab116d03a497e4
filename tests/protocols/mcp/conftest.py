import socket
import threading

import pytest
import uvicorn

from tests.protocols.mcp.library import library


@pytest.fixture(scope="session")
def serve_app():
    """Gives the origin of a server for the app that `make(origin)` returns.

    They all end together, because sse-starlette ends every stream in the process when one server exits.
    """
    started = []

    def start(make) -> str:
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(make(origin), log_config=None, loop="asyncio", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        started.append((server, thread))
        return origin

    yield start
    for server, _ in started:
        server.should_exit = True
    for _, thread in started:
        thread.join()


@pytest.fixture(scope="session", params=["events", "json"])
def library_url(request, serve_app):
    return serve_app(lambda _: library().streamable_http_app(json_response=request.param == "json")) + "/mcp"
