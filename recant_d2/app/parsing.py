"""Reads and validates the body of a prediction request."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from ..errors import RecantError

MAX_BODY_BYTES = 64 << 20
MAX_EXPRESSIONS = 256
DRAIN_TIMEOUT_SECONDS = 5


class PredictionRequest(msgspec.Struct, forbid_unknown_fields=True):
    """The fields of a request. In JSON, `image` is base64."""

    image: bytes
    expressions: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_EXPRESSIONS)]
    threshold: float | None = None
    masks: bool = True


class BodyTooLargeResponse(JSONResponse):
    """Sends status 413 at once, then discards the rest of the request body.

    Closing with unread data would reset the connection before a sending client reads the status.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 413, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


async def parse_request(request: Request) -> PredictionRequest:
    """Parse a JSON or multipart body. Raises `HTTPException` or `RecantError` with the cause."""
    content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = await _read_body(request)
    try:
        if content_type == "application/json":
            return msgspec.json.decode(body, type=PredictionRequest)
        if content_type == "multipart/form-data":
            fields = await _parse_form(request.scope, body)
            return msgspec.convert(fields, PredictionRequest, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RecantError(
            f"Invalid request: {error}. The fields are image, expressions, threshold and masks."
        ) from None
    raise HTTPException(
        415, f"Content-Type is {content_type!r}. Send application/json or multipart/form-data."
    )


async def _read_body(request: Request) -> bytes:
    size_error = HTTPException(
        413, f"The request is larger than {MAX_BODY_BYTES >> 20} MiB. Resize or compress the image."
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise size_error
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise size_error
    return bytes(body)


async def _parse_form(scope: Scope, body: bytes) -> dict[str, Any]:
    async def receive_body() -> Message:
        return {"type": "http.request", "body": body}

    async with Request(scope, receive_body).form(max_files=1) as form:
        fields: dict[str, Any] = {**form, "expressions": form.getlist("expressions")}
        if not isinstance(upload := form.get("image"), UploadFile):
            raise RecantError("The form has no file named image. With curl: -F image=@FILE.")
        return fields | {"image": await upload.read()}
