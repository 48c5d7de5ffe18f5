import threading
from concurrent.futures import ThreadPoolExecutor

from avgaze.pipeline.execution.monitor import when_free


def test_a_task_starts_only_when_a_process_is_free_and_a_failure_frees_it():
    started, at_work, go = [], threading.Semaphore(0), threading.Event()

    def record(name, work):
        started.append(name)
        return work()

    def work():
        at_work.release()
        go.wait(60)
        raise ValueError

    run_task = when_free(record, 2)
    with ThreadPoolExecutor(5) as threads:
        tasks = [threads.submit(run_task, f"extract {number}", work) for number in range(5)]
        third_started = all(at_work.acquire(timeout=seconds) for seconds in (60, 60, 0.2))
        running = len(started)
        go.set()
    assert not third_started and running == 2
    assert len(started) == 5 and all(isinstance(task.exception(), ValueError) for task in tasks)


def test_a_process_is_free_while_its_last_task_is_being_recorded():
    def record(name, work):
        result = work()
        return result + run_task("second", lambda: 2) if name == "first" else result

    run_task = when_free(record, 1)
    assert run_task("first", lambda: 1) == 3
