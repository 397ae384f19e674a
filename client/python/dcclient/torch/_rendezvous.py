"""Rank 0 publishes a random job id through PyTorch's store.

A store can outlive its job: torchrun keeps it when it restarts the workers. A fixed key could then
give a rank the id of a previous attempt. So each rank asks with a random word, and rank 0 publishes
the id under that word. Rank 0 cannot tell a stale question from a fresh one, so it answers them all
until its own join has ended.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist

from dcclient._deadline import Deadline
from dcclient._job_name import new_job_name
from dcclient.torch._timeouts import seconds

_FIRST_PAUSE_SECONDS = 0.001
_LONGEST_PAUSE_SECONDS = 0.1


@contextlib.contextmanager
def job_id(
    store: dist.Store, rank: int, size: int, timeout: timedelta, chosen: str | None
) -> Iterator[str]:
    """The id that all ranks get, which rank 0 may have `chosen`. Join the job inside the block."""
    if rank != 0:
        yield _ask(store, rank, timeout)
        return
    job = chosen or new_job_name()
    joined = threading.Event()
    answerer = threading.Thread(target=_answer, args=(store, size, job, joined), daemon=True)
    answerer.start()
    try:
        yield job
    finally:
        joined.set()
        answerer.join()


def _ask(store: dist.Store, rank: int, timeout: timedelta) -> str:
    word = secrets.token_hex(8)
    store.set(f"dc/question/{rank}", word)
    # Not store.wait(), whose time-out runs on while the job is suspended.
    deadline = Deadline(limit := seconds(timeout))
    pause = _FIRST_PAUSE_SECONDS
    try:
        while not store.check([f"dc/job/{word}"]):
            if not (longest := deadline.next_wait()):
                raise TimeoutError(f"timed out after {limit:g} s")
            time.sleep(pause := min(2 * pause, longest))
    except (RuntimeError, TimeoutError) as error:
        raise dist.DistStoreError(f"rank 0 did not publish the job's id: {error}") from error
    return store.get(f"dc/job/{word}").decode()


def _answer(store: dist.Store, size: int, job: str, joined: threading.Event) -> None:
    answered = set()
    pause = _FIRST_PAUSE_SECONDS
    while not joined.wait(pause):
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        for rank in range(1, size):
            question = f"dc/question/{rank}"
            if store.check([question]) and (word := store.get(question).decode()) not in answered:
                store.set(f"dc/job/{word}", job)
                answered.add(word)
