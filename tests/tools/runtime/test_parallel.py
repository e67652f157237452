import itertools
import os
import re
import termios

import pytest

from support.models import shift_thresholds
from verifier import Hypothesis, Model
from verifier.errors import HypothesisError
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.runtime.verifier_cache import get_cached_verifier


def test_map_rows_preserves_order_across_workers():
    results = list(map_rows(lambda n: (n * n, os.getpid()), range(500), None, jobs=2, batch_size=3))
    assert [square for square, _ in results] == [n * n for n in range(500)]
    assert os.getpid() not in {pid for _, pid in results}


def test_map_rows_keeps_small_input_in_process():
    assert set(map_rows(lambda _: os.getpid(), range(100), "ids")) == {os.getpid()}


def test_map_rows_bounds_read_ahead():
    numbers = itertools.count()
    results = map_rows(abs, numbers, "endless", jobs=2, batch_size=2)
    assert list(itertools.islice(results, 300)) == list(range(300))
    results.close()
    assert next(numbers) < 500


def test_map_rows_propagates_worker_error():
    texts = ["yes"] * 50 + [None] + ["no"] * 50
    with pytest.raises(HypothesisError, match="must be a string"):
        list(map_rows(Hypothesis, texts, "building", jobs=2, batch_size=4))


def test_cached_verifier_reloads_after_file_change(tmp_path):
    path, model = tmp_path / "m.model", Model.load("en-lite")
    model.save(path)
    first = get_cached_verifier(path)
    assert get_cached_verifier(path) is first
    shift_thresholds(model, 100).save(path)
    assert get_cached_verifier(path).model.identity != first.model.identity


def test_progress_bar_appears_only_on_terminal(monkeypatch, capsys):
    list(map_rows(abs, range(7), "counting"))
    assert capsys.readouterr().err == ""
    master_fd, slave_fd = os.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    with open(master_fd, "rb", 0) as output, open(slave_fd, "w") as terminal:
        monkeypatch.setattr("sys.stderr", terminal)
        list(map_rows(abs, range(7), "counting"))
        print("end", file=terminal, flush=True)
        assert re.search(rb"counting.*0/7", output.readline())
