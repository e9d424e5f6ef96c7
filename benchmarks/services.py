"""The example's model behind three servers: `python -m benchmarks.services PORT KIND [WORKERS]`."""

import base64
import sys

import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from examples import service

port, kind = int(sys.argv[1]), sys.argv[2]


def rows(output):
    return [dict(zip(output, row, strict=True)) for row in zip(*output.values(), strict=True)]


def unbatched_app():
    app, model = FastAPI(), service.ColourModel()

    def predict_one(upload):
        return rows(model(service.prepare(upload)[None]))[0]

    @app.post("/predict")
    async def predict(request: Request):
        upload = await service.read_upload(request)
        return JSONResponse(await run_in_threadpool(predict_one, upload))

    return app


if kind == "litserve":
    import litserve

    class ColourApi(litserve.LitAPI):  # its workers import this module to find the class
        def setup(self, device):
            self.model = service.ColourModel()

        def decode_request(self, request):
            return service.prepare(base64.b64decode(request["image"]))

        def batch(self, inputs):
            return np.stack(inputs)

        def predict(self, images):
            return rows(self.model(images))


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "port": port, "log_level": "error"}
    if kind == "litserve":
        api, workers = ColourApi(max_batch_size=32, batch_timeout=0.005), int(sys.argv[3])
        server = litserve.LitServer(api, "cpu", workers_per_device=workers, fast_queue=True)
        server.run(num_api_servers=1, generate_client_file=False, **options)
    else:
        uvicorn.run(service.app if kind == "example" else unbatched_app(), **options)
