# Finding jumps and making them: the rules of the other engines, in `engines/jump_control.py`.
# A model without jumps has `nothing` in place of a `JumpState`.

const HALT, TIMER, DUE = 1, 2, 3

"`restart` is the step that served after the last jump, which is the best guess after the next."
struct JumpState{T,D,S}
    discrete::SVector{D,T}
    slip::SVector{S,T}
    is_due::Bool
    restart::T
    has_just_jumped::Bool
    burst_start::T
    burst::Int32
end

@inline function begin_jumps(field, t::T, u) where {T}
    haskey(field.model, :jump) || return nothing
    discrete = on_values(field.model.first_discrete, field, t, u, field.known)
    slip = zero(map(value, u))
    return JumpState(discrete, slip, !iszero(discrete[DUE]), T(Inf), false, T(-Inf), Int32(0))
end

@inline with_jumps(field, ::Nothing) = field
@inline with_jumps(f::Field, jumps::JumpState) =
    Field(f.model, f.direction, f.p, (; f.known.table, jumps.discrete))

@inline is_due(::Nothing) = false
@inline is_due(jumps::JumpState) = jumps.is_due

@inline is_valid(::Nothing) = true
@inline is_valid(jumps::JumpState) = iszero(jumps.discrete[HALT])

"Times this close to `t` are the same instant."
@inline slack(job, ::Nothing, t) = zero(t)
@inline slack(job, ::JumpState, t) = job.rounding * max(abs(t), abs(job.start))

@inline next_stop(job, ::Nothing, last) = last
@inline next_stop(job, jumps::JumpState, last) =
    jumps.discrete[TIMER] < last - slack(job, jumps, last) ? jumps.discrete[TIMER] : last

@inline meets_timer(job, ::Nothing, t) = false
@inline meets_timer(job, jumps::JumpState, t) = jumps.discrete[TIMER] <= t + slack(job, jumps, t)

"The state, the rest and the status after one jump."
@noinline function jump(job, field, jumps::JumpState{T,D}, t, last, u) where {T,D}
    known = (; field.known..., jumps.slip)
    discrete = on_values(field.model.next_discrete, field, t, u, known)
    after = on_duals(field.model.jump, field.direction * t, u, field.p, known)
    window = max(sqrt(eps(T)) * (last - job.start), 1000 * slack(job, jumps, t))
    since, burst = t - jumps.burst_start <= window ? (jumps.burst_start, jumps.burst) : (t, Int32(0))
    status = burst >= 200 + 10 * D ? TOO_MANY_EVENTS : unsafe_trunc(Int8, discrete[HALT])
    next = JumpState(
        discrete, jumps.slip, !iszero(discrete[DUE]), jumps.restart, true, since, burst + Int32(1)
    )
    return after, next, is_finite(after) ? status : NOT_FINITE
end

"For a step that has passed."
@inline after_step(::Nothing, step, lands, slip) = nothing
@inline function after_step(jumps::JumpState, step, lands, slip)
    restart = jumps.has_just_jumped ? step : jumps.restart
    return JumpState(jumps.discrete, slip, lands, restart, false, jumps.burst_start, jumps.burst)
end

"""
Where a step should end, and whether that is at a root.

Twice Newton's step lands inside any dip of a parabola, so a scan by such steps also finds a root
that has a twin in the same step. From there on it is Newton's method in a bracket.
"""
@noinline function first_root(method, field, t::T, t_new, u, terms) where {T}
    plain, plain_terms = map(value, u), map(term -> map(value, term), terms)
    low, high, x, stride, found = t, t_new, t, one(T), false
    for probes in 0:120
        point, slope = with_slope(method, x, t, t_new, plain, plain_terms)
        seen, ahead = on_values(field.model.watch, field, x, point, (; field.known..., slope))
        crossed = !iszero(seen) && probes > 0
        low, high, found = crossed ? (low, x, true) : (x, high, found)
        pad = stride * eps(T) * max(abs(x), T(1e-3) * (t_new - t))
        is_close = high - low <= 2 * pad || (crossed && -2 * pad <= ahead <= 0)
        (found ? is_close : low >= high) && break
        newton = x + ahead + pad
        if found
            x = low < newton < high && probes < 36 ? newton : (low + high) / 2
        else
            x = probes < 24 ? min(x + 2 * max(ahead, 0) + pad, high) : high
        end
        stride *= !crossed && ahead <= pad ? 4 : 1
    end
    return high, found
end
