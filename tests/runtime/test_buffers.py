from asyncloader.runtime.memory import allocate


def test_memory_is_reused_only_after_its_last_view_is_gone():
    def fresh():
        return allocate((7, 1 << 18), "f4")

    first = fresh()
    address, view = first.ctypes.data, memoryview(first[3].T)
    del first
    second = fresh()
    assert second.ctypes.data != address
    del view
    assert fresh().ctypes.data == address
