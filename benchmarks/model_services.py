"""A pretrained model behind a server: `python -m benchmarks.model_services PORT SERVER MODEL JSON`.

The JSON holds the server's settings. Each takes `{"input": ...}` and gives `{"output": ...}`.
"""

import asyncio
import contextlib
import json
import logging
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response

from asyncloader import Batcher, Overloaded
from benchmarks import models
from benchmarks.harness import OURS

port, server, name, settings = int(sys.argv[1]), sys.argv[2], sys.argv[3], json.loads(sys.argv[4])
logging.disable()  # LitServe would log each request that times out


@contextlib.asynccontextmanager
async def our_batcher(model, timeout):

    texts = {"collate_fn": model.collate, "cost": model.cost} if name == "minilm" else {}
    async with Batcher(model, transform=model.prepare, timeout=timeout, **texts) as batcher:
        yield batcher.submit


@contextlib.asynccontextmanager
async def batched(model, timeout, shortest_first=False, **options):
    """Inputs are prepared with their batch, so that none is prepared in vain."""
    from batched.aio import AsyncBatchProcessor
    from batched.types import PriorityStrategy

    def predict(values):
        return model(model.collate(list(map(model.prepare, values))))

    if shortest_first:
        options |= {"priority_strategy": PriorityStrategy.LENGTH, "small_batch_threshold": 0}
    processor = AsyncBatchProcessor(predict, timeout_ms=1, **options)
    yield lambda value: asyncio.wait_for(processor(value), timeout)


def app_around(open_batcher):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with open_batcher(models.warmed_up(name), **settings) as submit:
            yield {"submit": submit}

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(request: Request):
        try:
            value = (await request.json())["input"]
            return JSONResponse({"output": await request.state.submit(value)})
        except (TimeoutError, Overloaded):
            return Response(status_code=503)

    return app


if server == "LitServe":
    import litserve

    class Api(litserve.LitAPI):  # its worker imports this module to find the class
        def setup(self, device):
            self.model = models.warmed_up(name)

        def decode_request(self, request):
            return self.model.prepare(request["input"])

        def batch(self, samples):
            return samples

        def predict(self, samples):
            if self.max_batch_size == 1:
                return self.model(self.model.collate([samples]))[0]
            return self.model(self.model.collate(samples))

        def encode_response(self, output):
            return {"output": output}


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "port": port, "log_level": "critical"}
    if server == "LitServe":
        api = Api(max_batch_size=settings["max_batch_size"], batch_timeout=0.002)
        lit = litserve.LitServer(api, "cpu", timeout=settings["timeout"], fast_queue=True)
        lit.run(num_api_servers=1, generate_client_file=False, **options)
    else:
        uvicorn.run(app_around(our_batcher if server == OURS else batched), **options)
