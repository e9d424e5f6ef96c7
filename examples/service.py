"""An image classifier behind HTTP, whose concurrent requests share batches.

pip install fastapi uvicorn
uvicorn examples.service:app
curl --data-binary @photo.jpg http://127.0.0.1:8000/predict
curl -X POST 'http://127.0.0.1:8000/predict?url=https://example.org/photo.jpg'
"""

from contextlib import asynccontextmanager

import numpy as np
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.requests import ClientDisconnect

from asyncloader import Batcher, Overloaded, decode_image, read_bytes
from asyncloader import transforms as T
from asyncloader.storage import NotAllowedError, TooLargeError

MAX_UPLOAD_BYTES = 8 << 20
MAX_PIXELS = 50_000_000
ALLOW = ("https://",)  # public servers only: no file, no bucket and no private address
READ_SECONDS = 30
ANSWER_SECONDS = 30
SIDE = 64
COLOURS = {
    "black": (0, 0, 0),
    "white": (1, 1, 1),
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
}

to_input = T.Compose([T.Resize((SIDE, SIDE)), T.ToTensor()])


class ColourModel:
    """Names an image's main colour: a random hidden layer, and a last one fitted at start-up."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.hidden = rng.standard_normal((3 * SIDE * SIDE, 512), np.float32) / SIDE
        labels = np.arange(600) % len(COLOURS)
        tints = np.array(list(COLOURS.values()))[labels] + rng.normal(0, 0.2, (len(labels), 3))
        images = np.repeat(tints.astype(np.float32), SIDE * SIDE, axis=1)
        features = self.features(images)
        ridge = features.T @ features + 100 * np.eye(features.shape[1])
        self.last = np.linalg.solve(ridge, features.T @ np.eye(len(COLOURS))[labels])

    def features(self, images):
        return np.maximum((images.reshape(len(images), -1) - 0.5) @ self.hidden, 0)

    def __call__(self, images):
        scores = self.features(images) @ self.last
        names = list(COLOURS)
        return {"label": [names[i] for i in scores.argmax(1)], "score": scores.max(1).tolist()}


def prepare(upload):
    """Runs for each request on a thread, so a bad image never reaches a batch."""
    try:
        return to_input(decode_image(upload, max_pixels=MAX_PIXELS))
    except ValueError as error:
        raise HTTPException(400, f"bad image: {error}") from error


async def read_upload(request):
    upload = bytearray()
    try:
        async for chunk in request.stream():  # counted here, since Content-Length may be absent
            upload += chunk
            if len(upload) > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"the limit for an upload is {MAX_UPLOAD_BYTES:,} bytes")
    except ClientDisconnect:
        raise HTTPException(400, "the upload broke off") from None
    return bytes(upload)


async def read_url(url, allow):
    try:
        return await read_bytes(url, allow=allow, deadline=READ_SECONDS, max_bytes=MAX_UPLOAD_BYTES)
    except (NotAllowedError, ValueError):
        raise HTTPException(403, "this service does not read that URL") from None
    except TooLargeError:
        raise HTTPException(413, f"the limit for an image is {MAX_UPLOAD_BYTES:,} bytes") from None
    except OSError:  # its text would tell the caller about our network
        raise HTTPException(502, "the URL could not be read") from None


def create_app(load_model=ColourModel, max_pending=256, allow=ALLOW):
    @asynccontextmanager
    async def lifespan(app):
        async with Batcher(
            load_model(), transform=prepare, max_pending=max_pending, timeout=ANSWER_SECONDS
        ) as batcher:
            yield {"batcher": batcher}  # at shutdown, accepted requests are still answered

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(request: Request, url: str | None = None):
        upload = await (read_upload(request) if url is None else read_url(url, allow))
        try:
            return JSONResponse(await request.state.batcher.submit(upload))
        except (Overloaded, TimeoutError):
            raise HTTPException(503, "overloaded", headers={"Retry-After": "1"}) from None

    @app.get("/stats")
    async def stats(request: Request):
        return PlainTextResponse(f"{request.state.batcher.stats()}\n")

    return app


app = create_app()
