"""Every change of a task's status, and of the flags that say why it has that status.

idle       A step has ended, and the next is the caller's to ask for.
running    A process has work to do: a step, a run's next step, a wait that has ended, or a cancel.
waiting    A call waits, and nothing else is left to do.
completed, failed, cancelled
"""

from skillyard.core.tasks import FINISHED, Task


def start_run(task: Task, through_queue: bool) -> None:
    progress = task.progress
    if progress.in_run or (task.status in FINISHED and not progress.retryable):
        return
    progress.in_run = True
    if task.status not in {"waiting", "running"}:
        task.status, progress.queued = "running", through_queue


def reopen(task: Task) -> None:
    """New words open a finished task again, with its budgets whole."""
    if task.status in FINISHED:
        progress = task.progress
        task.status, progress.cancelling, progress.turns, progress.tokens = "idle", False, 0, 0


def begin_step(task: Task) -> None:
    progress = task.progress
    task.status = "running"
    progress.steps += 1
    progress.step_unfinished, progress.recoveries = True, 0
    progress.woken = progress.queued = False


def reopen_step(task: Task) -> None:
    task.progress.recoveries += 1


def end_step(task: Task, *, paused: bool, last: bool, failed: bool, retryable: bool) -> bool:
    """`last` is whether the step would end the task. Returns whether it does."""
    progress = task.progress
    is_last = not paused and (progress.cancelling or last)
    progress.step_unfinished, progress.paused, progress.retryable = False, paused, retryable
    progress.woken &= paused
    progress.in_run &= not is_last
    if is_last:
        task.status = "cancelled" if progress.cancelling else "failed" if failed else "completed"
    elif paused:
        task.status = "running" if progress.woken else "waiting"
    else:
        task.status = "running" if progress.in_run else "idle"
    return is_last


def wake(task: Task) -> None:
    """A wait has ended that no running step has heard of, so a resume step is owed."""
    task.status, task.progress.woken = "running", True


def cancel(task: Task) -> bool:
    """Returns whether this changed anything. The task is cancelled once a step has closed its calls."""
    progress = task.progress
    if task.status in FINISHED or progress.cancelling:
        return False
    task.status, progress.cancelling, progress.queued = "running", True, False
    return True


def owes_resume(task: Task) -> bool:
    return task.progress.paused and task.status == "running"
