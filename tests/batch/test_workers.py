import os

import pytest

import fitting
from fitting import InputError, Settings
from fitting.batch.engine import Work, run_many


def test_workers_give_the_draws_of_one_process_even_for_a_model_of_ones_own(tmp_path):
    path = fitting.example("own_model", tmp_path / "study")
    with path.with_name("lexical_uncertainty.py").open("a") as model:
        model.write("import threading\nlock, plain = threading.Lock(), family\n")
        model.write(
            "def family(setup):\n    made = plain(setup)\n    made.steps['unused'] = lambda: lock\n    return made\n"
        )
    study = fitting.Study.load(path)
    alone, shared = (fitting.recover(study, datasets=3, draws=100, workers=each, progress=False) for each in (1, 2))
    assert alone.equals(shared)


async def unchanged(runner, item):
    return item


@pytest.mark.parametrize("lanes", [None, 8])
def test_workers_conclude_in_order_and_pass_on_errors(lanes):
    def conclude(item, outcome):
        print("noise", flush=True)
        if item < 0:
            raise InputError("negative")
        return outcome, os.getpid()

    work, settings = Work(unchanged, conclude), Settings(workers=2, lanes=lanes)
    items, processes = zip(*run_many(work, range(5), settings, progress=False), strict=True)
    assert items == (0, 1, 2, 3, 4)
    assert os.getpid() not in processes
    with pytest.raises(InputError, match="negative"):
        run_many(work, [1, -1], settings, progress=False)


def test_a_worker_that_dies_is_one_clear_error():
    with pytest.raises(InputError, match="a worker process died"):
        run_many(Work(unchanged, lambda *_: os._exit(1)), [1, 2], Settings(workers=2), progress=False)
