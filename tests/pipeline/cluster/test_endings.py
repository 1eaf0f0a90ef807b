"""Interruptions, and a job that ends without a word."""

import os
import signal
import time
from contextlib import suppress

import pytest

from avshards.core.errors import AvshardsError
from avshards.pipeline.cluster import endings
from avshards.pipeline.cluster.endings import interruptible, interruptions_held, run_watched


def test_an_interruption_waits_for_the_end_of_a_step_and_a_second_sigterm_spares_the_saving():
    done = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        try:
            with interruptions_held() as is_interrupted:
                assert not is_interrupted()
                signal.raise_signal(signal.SIGTERM)
                assert is_interrupted()
                done.append("step")
        finally:
            signal.raise_signal(signal.SIGTERM)
            done.append("saving")
    assert done == ["step", "saving"]


def test_an_interruption_that_a_library_swallows_or_disguises_still_counts():
    with pytest.raises(KeyboardInterrupt), interruptible():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        with interruptions_held() as is_interrupted:
            assert is_interrupted()

    with pytest.raises(KeyboardInterrupt), interruptible():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise ImportError from None


def refuse():
    raise AvshardsError("No such list.")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (refuse, "No such list"),
        (lambda: os._exit(1), "Ray lost the cluster's head or this node"),
        (lambda: signal.raise_signal(signal.SIGKILL), "ended by SIGKILL"),
    ],
)
def test_a_watched_job_that_fails_is_an_error(job, message):
    with pytest.raises(AvshardsError, match=message):
        run_watched(job)


def test_the_line_that_a_dead_job_left_open_is_ended(capfd):
    def die_under_a_bar():
        os.write(2, b"50%")
        os._exit(1)

    with pytest.raises(AvshardsError):
        run_watched(die_under_a_bar)
    assert capfd.readouterr().err == "50%\n"


def test_a_watched_job_that_is_deaf_to_an_interruption_is_ended(monkeypatch):
    def deaf():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(30)

    monkeypatch.setattr(endings, "_TIME_TO_END_S", 0.2)
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt), interruptible():
        run_watched(deaf)
    assert time.monotonic() - started < 20


def test_a_watched_job_returns_its_result():
    assert run_watched(lambda: bytes(1_000_000)) == bytes(1_000_000)
