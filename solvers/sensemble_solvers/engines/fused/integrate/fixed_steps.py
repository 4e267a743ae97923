"""The integration of a model with noise. Its steps lie on a grid, and split at saves and jumps."""

from collections.abc import Callable

from ....status import Status
from ..ir.values import Lanes
from ..steppers.stochastic import Stochastic
from .integrator import Integrator, Taken


class FixedSteps(Integrator):
    def _start_afresh(self, lanes: Lanes) -> None:
        assert self._env.wiener
        self._env.wiener.start()

    def _step(self, active: Lanes, on_step: Callable[[Taken], None]) -> None:
        code, env, state, save_at, events = (
            self._code,
            self._env,
            self.state,
            self.save_at,
            self._events,
        )
        assert env.wiener
        assert isinstance(self._stepper, Stochastic)
        t, saves_before = state.t.value, save_at.cursor.value
        place = (grid := env.wiener.grid).place(t)
        with code.loop() as go_on_if:
            due = active & (save_at.next_time <= t + place.slack)
            go_on_if(due.any())
            save_at.record(state.y, due, due, due)
        t_new = grid.reach(place, events.stop if events else state.end.value, save_at.next_time)

        y_new = self._stepper.advance(self.system, place, t, t_new, state.y)
        finite = self.system.is_finite(y_new)
        passed = active & finite
        on_step(Taken(passed, t_new, t_new, saves_before))
        state.t.update(passed, t_new)
        self.system.update(passed, state.y, y_new)
        state.steps.value = steps = state.steps.value + code.where(active, 1, 0)
        is_spent = steps >= env.arguments.word("max_steps").to(code.whole.element).spread()
        status = code.where(is_spent, Status.STEP_LIMIT.value, Status.OK.value)
        status = code.where(finite, status, Status.NOT_FINITE.value)
        state.status.update(active & (state.t.value < state.end.value), status)
        if events:
            events.after_step(passed, events.meets_timer(t_new))
