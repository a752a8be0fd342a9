"""The backend. It holds the key and the system prompt, and stores nothing: the gateway knows whose answer is whose."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.middleware.sessions import SessionMiddleware

import tailrace
from tailrace.starlette import SSEResponse, error_response, script_response

from .sign_in import OWNER, User, router

MODEL = "claude-sonnet-5-6"
SYSTEM = "You answer the customers of a water mill. Be brief and kind, and write plain text."


class Turn(BaseModel):
    role: Literal["user", "assistant"]
    content: str = Field(min_length=1, max_length=20_000)


Conversation = Annotated[list[Turn], Body(embed=True, min_length=1, max_length=100)]


def create_app(gateway_url: str, key: str, session_secret: str) -> FastAPI:
    claude = tailrace.AsyncClient(base_url=gateway_url, api_key=key, resumable=True)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with claude:
            yield

    app = FastAPI(lifespan=lifespan)
    app.add_exception_handler(tailrace.StreamError, error_response)
    app.add_middleware(SessionMiddleware, secret_key=session_secret, same_site="strict")

    @app.post("/answers")
    async def start(messages: Conversation, user: User) -> SSEResponse:
        turns = [turn.model_dump() for turn in messages]
        return SSEResponse(claude.stream(model=MODEL, max_tokens=2048, system=SYSTEM, messages=turns, end_user=user))

    @app.get("/answers/{answer_id}")
    async def resume(answer_id: str, user: User) -> SSEResponse:
        return SSEResponse(claude.attach(answer_id, end_user=user))

    @app.post("/answers/{answer_id}/cancel")
    async def stop(answer_id: str, user: User) -> dict[str, Any]:
        return (await claude.cancel(answer_id, end_user=user)).to_dict()

    @app.get("/costs")
    async def costs(user: User) -> list[dict[str, Any]]:
        """The owner sees the first 100 customers, and a customer sees only their own cost."""
        only = {} if user == OWNER else {"end_user": user}
        usage = await claude.get_usage(by="end-user", limit=100, **only)
        return [{name: row[name] for name in ("end_user", "requests", "cost_usd")} for row in usage["data"]]

    app.include_router(router)
    app.add_route("/tailrace.js", script_response)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def from_environment() -> FastAPI:
    return create_app(os.environ["CHAT_GATEWAY"], os.environ["CHAT_API_KEY"], os.environ["CHAT_SESSION_SECRET"])
