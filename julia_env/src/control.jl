# How long a step is: the controller of the other engines, in `engines/control/step_size.py`.
# Errors are squared norms in units of the tolerance, so a step passes when its error is at most 1.

const OK, STOPPED, STEP_LIMIT, STEP_TOO_SMALL, NOT_FINITE = Int8.((0, 1, 2, 3, 4))
const INVALID_INPUT, TOO_MANY_EVENTS, GAVE_UP = Int8.((5, 6, 99))

"`shares` scales the absolute tolerance of the value and of each derivative."
struct Tolerance{T,S,N}
    rtol::T
    atol::SVector{S,T}
    shares::SVector{N,T}
    second_scale::T
end

"The sum of squares over the states, for the values and for each derivative."
@inline function squares(tolerance::Tolerance{T}, measured, u, u_new) where {T}
    each = map(measured, u, u_new, tolerance.atol) do x, before, after, atol
        map(parts(x), parts(before), parts(after), tolerance.shares) do part, a, b, share
            (part / (max(atol * share, floatmin(T)) + tolerance.rtol * max(abs(a), abs(b))))^2
        end
    end
    return sum(each)
end

"NaN counts as infinite."
@inline worst_mean(::Tolerance{T,S}, sums) where {T,S} = at_most(maximum(sums) / S, T(Inf))

@inline norm(tolerance, measured, u, u_new = u) =
    worst_mean(tolerance, squares(tolerance, measured, u, u_new))

"From both estimates."
@inline function step_error(method, tolerance, h, u, u_new, estimate, stages)
    second = tolerance.second_scale * second_estimate(method, h, stages)
    sums = squares(tolerance, estimate, u, u_new) + squares(tolerance, second, u, u_new)
    return worst_mean(tolerance, sums)
end

"The model's own further error of a step, `Problem.guard`. `slopes` are the rates at its ends."
@inline function guard(method, field, t, t_new, u, u_new, slopes, estimate, stages)
    haskey(field.model, :guard) || return zero(t)
    slope_before, slope = end_slopes(method, field, t, t_new, u, u_new, slopes, stages)
    stretch = map(x -> map(value, x), (; state_before = u, slope_before, slope, error = estimate))
    known = (; field.known..., stretch..., length = (t_new - t,))
    return first(on_values(field.model.guard, field, t_new, u_new, known))
end

"Extra stages can magnify an error that the step passed, so the highest term is bounded too."
@inline dense_error(::Explicit, field, tolerance, t::T, t_new, u, u_new, terms, stages) where {T} =
    norm(tolerance, last(terms) / T(1 << (2 * length(terms) - 5)), u, u_new)
@inline dense_error(::GPUTsit5, field, tolerance, t::T, t_new, u, u_new, terms, stages) where {T} =
    zero(T)

"A stiff state can be exact at the ends of a step that is far too long between them."
@inline function dense_error(method::Rosenbrock, field, tolerance, t, t_new, u, u_new, terms, stages)
    excess = defect(method, field, t + (t_new - t) / 4, t, t_new, u, terms)
    return norm(tolerance, 2 * solve(field, last(stages), excess), u, u_new)
end

@inline power(x::T, exponent) where {T} = exp2(exponent * log2(clamp(x, T(1e-36), T(1e36))))

# Unlike `min` and `max`, these give the limit where `x` is NaN.
@inline at_most(x, limit) = ifelse(x < limit, x, limit)
@inline at_least(x, limit) = ifelse(x > limit, x, limit)

@inline shortest_step(t::T) where {T} = max(4 * eps(T) * abs(t), floatmin(T))

"""
At the start or after a jump, as if the solution were one exponential.

With the time constant τ and the amplitude A, the error is about A (h/τ)^order / order!. A stiff
method passes over one that is hardly larger than the tolerance.
"""
@noinline function first_step(method, field, tolerance, t::T, last, longest, u, slope) where {T}
    span, order = min(last - t, longest), error_order(method)
    size, speed = norm(tolerance, u, u), norm(tolerance, slope, u)
    measurable = size > T(1e-10) && speed > T(1e-30)
    probe = at_most(measurable ? T(0.01) * power(size / speed, T(0.5)) : T(1e-6) * span, span / 10)
    bend = (field(t + probe, add_scaled(u, probe, slope)) - slope) / probe
    curvature = norm(tolerance, bend, u)
    amplitude = at_most(speed * (speed / curvature), inv(tolerance.rtol^2))
    share = T(0.8) * power(T(prod(ntuple(identity, order))), one(T) / order)
    step = share * power(speed / curvature, T(0.5)) * power(amplitude, T(-0.5) / order)
    step = at_least(step, power(curvature, T(-0.25)))
    matters = method isa Rosenbrock ? amplitude > 100 : curvature > 0
    return max(matters ? at_most(step, longest) : longest, 16 * shortest_step(t))
end

"Where the next step ends. The last two share what is left, to leave no sliver."
@inline function reach(t::T, step, stop) where {T}
    left = stop - t
    return left <= T(1.05) * step ? stop : t + min(left / 2, step)
end

@inline function next_step(method, step::T, error, last_error, may_grow) where {T}
    exponent = T(0.5) / error_order(method)
    factor = T(0.8) * power(last_error, T(0.2) * exponent) * power(error, T(-0.85) * exponent)
    return step * clamp(factor, T(0.2), may_grow ? T(10) : one(T))
end
