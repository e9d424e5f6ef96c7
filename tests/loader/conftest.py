import asyncio

import uvloop


def pytest_asyncio_loop_factories(config, item):
    if item.path.parent.name == "runners":  # these start processes, and once is enough
        return {"asyncio": asyncio.new_event_loop}
    return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
