"""Sentences of different lengths, grouped by length and padded."""

import asyncio

from asyncloader import BucketBatchSampler, DataLoader, pad_collate

REVIEWS = [
    ("a fine film", 1),
    ("far too long and not a moment of it funny", 0),
    ("dull", 0),
    ("a long film and every moment of it fine", 1),
    ("funny and fine", 1),
    ("not funny", 0),
]


async def main():
    words = sorted({word for text, _ in REVIEWS for word in text.split()})
    ids = {word: number for number, word in enumerate(words, 1)}  # 0 is the padding
    samples = [([ids[word] for word in text.split()], label) for text, label in REVIEWS]

    buckets = BucketBatchSampler([len(tokens) for tokens, _ in samples], batch_size=2)
    loader = DataLoader(samples, batch_sampler=buckets, collate_fn=pad_collate, seed=0)
    async for (tokens, lengths), labels in loader:
        print(tokens.shape, lengths, labels)


asyncio.run(main())
