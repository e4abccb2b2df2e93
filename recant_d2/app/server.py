"""Routes and error responses."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from ..errors import RecantError
from ..inference.description import describe_model, suggest_expressions
from ..inference.predictor import Predictor
from .parsing import BodyTooLargeResponse, PredictionRequest, parse_request
from .service import PredictionService

PAGE_PATH = Path(__file__).with_name("playground.html")


def build_server(predictor: Predictor) -> uvicorn.Server:
    """Return a server for `predictor`. Start it with `run(sockets=[listening_socket])`."""
    return uvicorn.Server(uvicorn.Config(build_application(predictor), log_level="warning"))


def build_application(predictor: Predictor) -> Starlette:
    """Return the ASGI application that docs/serving.md describes."""
    service = PredictionService(predictor)
    # One worker bounds the model's memory. Concurrent requests are queued.
    executor = ThreadPoolExecutor(max_workers=1)
    model_info = {
        "description": describe_model(predictor.cfg, predictor.model),
        "examples": suggest_expressions(predictor.cfg, predictor.model),
        "threshold": predictor.model.threshold,
    }

    def build_endpoint(
        handler: Callable[[PredictionRequest], dict[str, Any]],
    ) -> Callable[[Request], Awaitable[Response]]:
        async def handle_request(request: Request) -> Response:
            fields = await parse_request(request)
            return JSONResponse(await asyncio.wrap_future(executor.submit(handler, fields)))

        return handle_request

    return Starlette(
        routes=[
            Route("/", lambda _: FileResponse(PAGE_PATH)),
            Route("/api/model", lambda _: JSONResponse(model_info)),
            Route("/api/predict", build_endpoint(service.predict), methods=["POST"]),
            Route("/playground/views", build_endpoint(service.draw_views), methods=["POST"]),
        ],
        exception_handlers=dict.fromkeys(
            (HTTPException, RecantError, ClientDisconnect), _build_error_response
        ),
    )


async def _build_error_response(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return JSONResponse({"error": str(error)}, 400)
    response_class = BodyTooLargeResponse if error.status_code == 413 else JSONResponse
    return response_class({"error": error.detail}, error.status_code, error.headers)
