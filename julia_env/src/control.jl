# How long a step is: the controller of the other engines, in `engines/step_control.py`.
# Errors are squared norms in units of the tolerance, so a step passes when its error is at most 1.

const OK, STOPPED, STEP_LIMIT, STEP_TOO_SMALL, NOT_FINITE = Int8.((0, 1, 2, 3, 4))
const INVALID_INPUT, TOO_MANY_EVENTS, GAVE_UP = Int8.((5, 6, 7))

"`shares` scales the absolute tolerance of the value and of each derivative."
struct Tolerance{T,S,N}
    rtol::T
    atol::SVector{S,T}
    shares::SVector{N,T}
end

"The worst mean square, over the values and over each derivative. NaN counts as infinite."
@inline function norm(tolerance::Tolerance{T,S}, measured, u, u_new = u) where {T,S}
    squares = map(measured, u, u_new, tolerance.atol) do x, before, after, atol
        size = max.(abs.(parts(before)), abs.(parts(after)))
        (parts(x) ./ (max.(atol * tolerance.shares, floatmin(T)) + tolerance.rtol * size)) .^ 2
    end
    worst = maximum(sum(squares)) / S
    return isnan(worst) ? T(Inf) : worst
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

@inline shortest_step(t::T) where {T} = max(4 * eps(T) * abs(t), floatmin(T))

@inline function first_step(method, field, tolerance, t::T, stop, u, slope) where {T}
    span = stop - t
    size, speed = norm(tolerance, u, u), norm(tolerance, slope, u)
    measurable = size > T(1e-10) && T(1e-30) < speed < T(Inf)
    probe = min(measurable ? T(0.01) * sqrt(size / speed) : T(1e-6) * span, span / 10)
    bend = (field(t + probe, add_scaled(u, probe, slope)) - slope) / probe
    step = power(T(1e4) * max(norm(tolerance, bend, u), speed), T(-0.5) / error_order(method))
    return max(min(step, span / 10), 16 * shortest_step(t))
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
