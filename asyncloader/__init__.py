"""torch.utils.data rebuilt for asyncio."""
