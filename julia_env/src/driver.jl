# The kernel. A thread builds its member's problem from the parameter table, seeds the dual
# numbers, solves, and contracts the derivatives, all where the table lives.

@kernel function solve_kernel!(job, skipped)
    index = @index(Global, Linear)
    turn = skipped + index
    solve_member!(job, job.has_rows ? @inbounds(job.rows[turn]) + 1 : turn)
end

solve_member!(job, member) = solve_member!(job, member, job.start)

function solve_member!(job, member, t::T) where {T}
    inputs = map(job.defaults, job.columns) do default, column
        column == 0 ? default : @inbounds job.table[column, job.skipped_rows + member]
    end
    p, method = seeded(inputs, job.wrt), job.method
    # A derivative by a large input is small, so its absolute tolerance shrinks with it.
    shares = map(i -> i == 0 ? one(T) : inv(max(abs(@inbounds inputs[i]), 1)), job.wrt)
    tolerance = Tolerance(job.rtol, job.atol, SVector(one(T), shares...))

    last = @inbounds job.ends[row(job.ends, member)]
    longest = @inbounds job.longest_steps[row(job.longest_steps, member)]
    bare = Field(job.model, job.direction, p, (; table = job.entries))
    u = on_duals(job.model.initial, t, map(_ -> zero(first(p)), job.atol), p, bare.known)
    jumps = begin_jumps(bare, t, u)
    field = with_jumps(bare, jumps)
    slope = field(t, u)
    valid = is_finite(inputs) && is_finite(map(value, u)) && is_valid(jumps)
    smooth = t >= last || is_due(jumps) || is_finite(u + slope)
    status = !valid ? INVALID_INPUT : smooth ? OK : NOT_FINITE
    step = first_step(method, field, tolerance, t, last, u, slope)
    record, steps, votes = Record(Int32(1), zero(first(p)), true), Int32(0), FIRST_VOTES
    last_error, passed = T(1e-8), true

    while status == OK && (t < last || is_due(jumps))
        if is_due(jumps)
            u, jumps, status = jump(job, field, jumps, t, last, u)
            field = with_jumps(field, jumps)
            slope, step = field(t, u), min(step, jumps.restart)
            continue
        end
        planned, stop = step, next_stop(job, jumps, last)
        t_new = reach(t, min(step, longest), stop)
        tried = try_step!(job, member, record, field, tolerance, jumps, t, t_new, u, slope)
        h, record = t_new - t, tried.record
        step = next_step(method, h, tried.error, last_error, passed)
        passed, steps = tried.error <= 1, steps + Int32(1)
        if passed
            t, u, slope, last_error = tried.t, tried.u, tried.slope, max(tried.error, T(1e-8))
            # A step cut short for a jump says nothing against the one planned.
            step = t_new == stop ? max(step, planned) : step
            jumps = after_step(jumps, step, tried.lands, tried.slip)
            if steps >= votes.next_look && last - t > job.patience * h && !is_due(jumps)
                votes = vote(method, votes, field, tolerance, t, h, u, slope, tried.estimate, steps)
            end
        end
        if gives_up(votes)
            status = GAVE_UP
        elseif t < last && step < shortest_step(t)
            status = tried.finite ? STEP_TOO_SMALL : NOT_FINITE
        elseif t < last && steps >= job.max_steps
            status = STEP_LIMIT
        end
    end

    latest = status <= STOPPED ? t + slack(job, jumps, t) : is_due(jumps) ? T(-Inf) : t
    while record.next <= size(job.saves, 1)
        reached = valid && save_time(job, member, record) <= latest
        record = record!(job, member, record, u, p, reached, status == STOPPED)
    end
    return finish!(job, member, record, t, u, p, status, steps)
end

"A step, cut back to its first root. If it is good, its save times are recorded."
@inline function try_step!(job, member, record, field, tolerance, jumps, t::T, t_new, u, slope) where {T}
    method, has_roots = job.method, haskey(job.model, :watch)
    u_new, slope_new, estimate, stages = attempt(method, field, t, t_new, u, slope)
    finite = is_finite(u_new + slope_new + estimate)
    error = finite ? norm(tolerance, estimate, u, u_new) : T(Inf)
    t_stop, lands, slip = t_new, meets_timer(job, jumps, t_new), zero(map(value, u))
    slips = job.model.needs_slip && method isa Rosenbrock
    saves = save_time(job, member, record) < t_new - slack(job, jumps, t_new)
    if error <= 1 && (has_roots || saves || (slips && lands))
        terms = dense_terms(method, field, t, t_new, u, u_new, stages)
        within = dense_error(method, field, tolerance, t, t_new, u, u_new, terms, stages)
        finite, error = isfinite(within), max(error, within)
        if has_roots && error <= 1
            t_stop, found = first_root(method, field, t, t_new, u, terms)
            lands |= found
        end
        # What is saved at the instant of a jump waits until after it.
        while error <= 1 && save_time(job, member, record) < t_stop - slack(job, jumps, t_stop)
            θ = (save_time(job, member, record) - t) / (t_new - t)
            record = record!(job, member, record, interpolate(method, θ, u, terms), field.p, true)
        end
        if slips && lands
            slip = slip_at(method, field, t_stop, t, t_new, u, terms, stages)
        end
        if t_stop < t_new
            u_new = interpolate(method, (t_stop - t) / (t_new - t), u, terms)
        end
    end
    return (; t = t_stop, u = u_new, slope = slope_new, estimate, error, finite, lands, slip, record)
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
