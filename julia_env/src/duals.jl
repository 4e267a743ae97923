# Dual numbers carry the derivatives through the steps.
#
# A generated function `f(t, u, p, known)` returns its values, and a function that gives their
# derivative along a direction `(du, dp)`. So derivatives follow the same rules in every engine,
# also where ForwardDiff's own would multiply zero by infinity.

struct Tag end

@inline function on_duals(f, t, u::SVector{S}, p::SVector{P,<:Dual{Tag,T,N}}, known) where {S,P,T,N}
    values, along = f(t, map(value, u), map(value, p), known)
    columns = ntuple(Val(N)) do k
        @inline
        along(map(x -> partials(x, k), u), map(x -> partials(x, k), p))
    end
    return SVector(ntuple(Val(length(values))) do i
        @inline
        Dual{Tag}(values[i], map(column -> column[i], columns))
    end)
end

@inline on_duals(f, t, u, p::SVector{P,<:AbstractFloat}, known) where {P} =
    SVector(first(f(t, u, p, known)))

"The inputs, moving along the directions in `wrt`. A direction of 0 moves nothing."
@inline seeded(p::SVector{P,T}, wrt::Tuple) where {P,T} =
    SVector(ntuple(i -> Dual{Tag}(p[i], map(input -> T(input == i), wrt)), Val(P)))
@inline seeded(p::SVector, ::Tuple{}) = p

"The value, then each derivative."
@inline parts(x::Dual) = SVector(value(x), partials(x).values...)
@inline parts(x::AbstractFloat) = SVector(x)

@inline is_finite(x::Real) = all(isfinite, parts(x))
# Nesting `all` would defeat inference, and a GPU cannot dispatch at run time.
@inline is_finite(u::SVector) = is_finite(sum(u - u))
