"""The pretrained models that the serving benchmarks put behind each server, on one thread.

`prepare` turns a request's input into a sample, `collate` joins samples, and calling the model
gives one answer for each.
"""

import base64
import io
import random
import time

import numpy as np

from benchmarks.inputs import generated_photo

WORDS = (
    "the of and to in is that for with as on by at from this have not are but or an they which one "
    "you had all were when there can said each about how if will up out many then them these so"
)


def one_threaded_torch():
    import torch

    torch.set_num_threads(1)
    return torch


class ResNet:
    title = "ResNet-18"

    @staticmethod
    def inputs():
        """JPEGs of 256 pixels a side, in base64."""
        rng, uploads = np.random.default_rng(0), [io.BytesIO() for _ in range(16)]
        for upload in uploads:
            generated_photo(rng).resize((256, 256)).save(upload, "JPEG")
        return [base64.b64encode(upload.getvalue()).decode() for upload in uploads] * 4

    def __init__(self):
        import timm

        self.torch = one_threaded_torch()
        self.model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
        self.mean = np.float32(self.model.pretrained_cfg["mean"])
        self.std = np.float32(self.model.pretrained_cfg["std"])

    def prepare(self, text):
        from PIL import Image

        image = Image.open(io.BytesIO(base64.b64decode(text))).crop((16, 16, 240, 240))
        return ((np.asarray(image, np.float32) / 255 - self.mean) / self.std).transpose(2, 0, 1)

    def collate(self, samples):
        return np.stack(samples)

    def cost(self, sample):
        return 1

    def __call__(self, images):
        with self.torch.inference_mode():
            images = self.torch.from_numpy(images).to(memory_format=self.torch.channels_last)
            return self.model(images).argmax(1).tolist()


class MiniLm:
    title = "MiniLM"

    @staticmethod
    def inputs():
        """Texts of 6 to 20 words, but for one in twenty, which has 150 to 250."""
        rng = random.Random(0)
        lengths = [rng.randint(6, 20) if n % 20 else rng.randint(150, 250) for n in range(200)]
        rng.shuffle(lengths)
        return [" ".join(rng.choices(WORDS.split(), k=length)) for length in lengths]

    def __init__(self):
        from transformers import AutoModel, AutoTokenizer

        self.torch = one_threaded_torch()
        self.prepare = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        self.model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()

    def collate(self, samples):
        return self.prepare.pad(samples, return_tensors="pt")

    def cost(self, sample):
        return len(sample["input_ids"])

    def __call__(self, batch):
        with self.torch.inference_mode():
            mask = batch["attention_mask"].unsqueeze(-1)
            return ((self.model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).tolist()


MODELS = {"resnet": ResNet, "minilm": MiniLm}


def warmed_up(name):
    model = MODELS[name]()
    for value in model.inputs()[:2]:
        model(model.collate([model.prepare(value)] * 2))
    return model


def capacity(name):
    """Answers a second with no server, from prepared samples in batches of 8 of like size."""
    model = warmed_up(name)
    samples = sorted(map(model.prepare, model.inputs()), key=model.cost, reverse=True)
    long = sum(model.cost(sample) > 4 * model.cost(samples[-1]) for sample in samples)
    batches = [[sample] for sample in samples[:long]]
    batches += [samples[start : start + 8] for start in range(long, len(samples), 8)]

    def rate():
        start = time.perf_counter()
        for batch in batches:
            model(model.collate(batch))
        return len(samples) / (time.perf_counter() - start)

    return max(rate(), rate())
