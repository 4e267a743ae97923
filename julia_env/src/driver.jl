# The kernel. A thread builds its member's problem from the parameter table, seeds the dual
# numbers, solves, and contracts the derivatives, all where the table lives.

@kernel function solve_kernel!(job, skipped)
    index = @index(Global, Linear)
    solve_member!(job, skipped + index)
end

solve_member!(job, member) = solve_member!(job, member, job.start)

function solve_member!(job, member, t::T) where {T}
    inputs = map(job.defaults, job.columns) do default, column
        column == 0 ? default : @inbounds job.table[column, job.skipped_rows + member]
    end
    p = seeded(inputs, job.wrt)
    field, method = Field(job.model, job.direction, p), job.method
    # A derivative by a large input is small, so its absolute tolerance shrinks with it.
    shares = map(i -> i == 0 ? one(T) : inv(max(abs(@inbounds inputs[i]), 1)), job.wrt)
    tolerance = Tolerance(job.rtol, job.atol, SVector(one(T), shares...))

    stop = @inbounds job.ends[row(job.ends, member)]
    longest = @inbounds job.longest_steps[row(job.longest_steps, member)]
    u = on_duals(job.model.initial, t, map(_ -> zero(first(p)), job.atol), p, ())
    slope = field(t, u)
    valid = is_finite(inputs) && is_finite(map(value, u))
    status = !valid ? INVALID_INPUT : t < stop && !is_finite(u + slope) ? NOT_FINITE : OK
    step = first_step(method, field, tolerance, t, stop, u, slope)
    record, steps = Record(Int32(1), zero(first(p)), true), Int32(0)
    last_error, passed = T(1e-8), true

    while status == OK && t < stop
        t_new = reach(t, min(step, longest), stop)
        u_new, slope_new, estimate, stages = attempt(method, field, t, t_new, u, slope)
        finite = is_finite(u_new + slope_new + estimate)
        error = finite ? norm(tolerance, estimate, u, u_new) : T(Inf)
        if error <= 1 && save_time(job, member, record) < t_new
            terms = dense_terms(method, field, t, t_new, u, u_new, stages)
            finite = is_finite(last(terms))
            error = finite ? max(error, dense_error(method, tolerance, terms, u, u_new)) : T(Inf)
            while error <= 1 && save_time(job, member, record) < t_new
                θ = (save_time(job, member, record) - t) / (t_new - t)
                record = record!(job, member, record, interpolate(method, θ, u, terms), p, true)
            end
        end
        step = next_step(method, t_new - t, error, last_error, passed)
        passed, steps = error <= 1, steps + Int32(1)
        if passed
            t, u, slope, last_error = t_new, u_new, slope_new, max(error, T(1e-8))
        end
        if t < stop && step < shortest_step(t)
            status = finite ? STEP_TOO_SMALL : NOT_FINITE
        elseif t < stop && steps >= job.max_steps
            status = STEP_LIMIT
        end
    end

    while record.next <= size(job.saves, 1)
        record = record!(job, member, record, u, p, valid && save_time(job, member, record) <= t)
    end
    return finish!(job, member, record, t, u, p, status, steps)
end

const MOST_DUAL_PARTS = 8

"Equal chunks of `wrt`, the last filled up with 0, each with its first position."
function chunks(wrt)
    isempty(wrt) && return [(1, ())]
    width = cld(length(wrt), cld(length(wrt), MOST_DUAL_PARTS))
    chunk(first) = ntuple(k -> Int32(get(wrt, first + k - 1, 0)), width)
    return [(first, chunk(first)) for first in 1:width:length(wrt)]
end

"""
    solve!(job, wrt, members)

Solve the `members` of `job`, a named tuple of the model, the method, the settings and the arrays,
with derivatives by the inputs `wrt`. It returns once the device has finished.
"""
function solve!(@nospecialize(job::NamedTuple), wrt, members::UnitRange)
    backend = get_backend(job.y)
    for (name, array) in pairs(job)
        if array isa DenseArray && typeof(get_backend(array)) != typeof(backend)
            throw(ArgumentError("$name is on $(get_backend(array)), but the result is on $backend"))
        end
    end
    kernel = solve_kernel!(backend, 64)
    for (first_wrt, chunk) in chunks(wrt)
        kernel((; job..., first_wrt, wrt = chunk), first(members) - 1; ndrange = length(members))
    end
    wait_for(backend)
    return nothing
end
