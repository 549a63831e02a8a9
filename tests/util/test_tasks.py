import itertools
import threading

from validator.util.tasks import Task


def test_abandoning_a_full_stream_leaves_no_thread_behind():
    before = set(threading.enumerate())
    stream = Task().follow(itertools.count(), 60)
    assert next(stream) == 0
    (pump,) = set(threading.enumerate()) - before
    stream.close()
    pump.join(30)
    assert not pump.is_alive()
