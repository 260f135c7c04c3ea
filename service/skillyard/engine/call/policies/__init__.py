"""Each policy is a short wrapper round a call's try. A skill that has none goes through none."""

from collections.abc import Awaitable, Callable
from functools import partial

from skillyard.engine.call.active import ActiveCall
from skillyard.engine.call.outcome import Outcome
from skillyard.engine.call.policies.approval import await_approval, may_ask, needs_approval
from skillyard.engine.call.policies.limit import giving_up_turn, take_turn
from skillyard.engine.call.policies.reconcile import reconciling
from skillyard.engine.call.policies.retry import retrying
from skillyard.engine.call.policies.undo import undo_batch, undoing
from skillyard.engine.call.settling import RunCall

__all__ = ["await_approval", "may_ask", "needs_approval", "take_turn", "undo_batch", "with_policies"]


def with_policies(call: ActiveCall, run: Callable[[], Awaitable[Outcome]], run_call: RunCall) -> Awaitable[Outcome]:
    """The innermost comes first. A call is reconciled before anything is undone for it, and both use its slot."""
    if skill := call.skill:
        if skill.reconcile:
            run = partial(reconciling, call, skill.reconcile, run, run_call)
        if skill.on_failure:
            run = partial(undoing, call, run, run_call)
        if call.limit:
            run = partial(giving_up_turn, call, run)
        if skill.retry:
            run = partial(retrying, call, skill.retry, run)
    return run()
