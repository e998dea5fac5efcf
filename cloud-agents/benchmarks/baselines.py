"""The servers that ours is compared with. They import nothing of ours.

python baselines.py sdk           FastAPI with a2a-sdk's routes
python baselines.py bare FILE     one FastAPI route that answers with the JSON in FILE
"""

import json
import socket
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse


def bare(app, file):
    reply = json.loads(Path(file).read_bytes())

    @app.post("/")
    async def answer():
        # A returned dict would pass through FastAPI's slow encoder, and slow the baseline.
        return JSONResponse(reply)


def sdk(app):
    from a2a.server.routes import (
        create_agent_card_routes,
        create_jsonrpc_routes,
        create_rest_routes,
    )
    from a2a.types import AgentCard, AgentSkill

    handler = None  # only the card is asked for
    app.router.routes += [
        *create_agent_card_routes(AgentCard(name="Baseline", skills=[AgentSkill(id="none")])),
        *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
        *create_rest_routes(handler),
    ]


if __name__ == "__main__":
    app = FastAPI()
    app.router.add_route("/health", lambda request: JSONResponse({}))
    {"bare": bare, "sdk": sdk}[sys.argv[1]](app, *sys.argv[2:])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"listens on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(app, ws="none", access_log=False, proxy_headers=False)
        uvicorn.Server(config).run([listener])
