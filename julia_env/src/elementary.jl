# What generated models call, besides Base. This file needs no package.
#
# Base throws outside a function's domain, which would end the whole ensemble. These give NaN,
# which only makes one member reject a step.

@inline within(f, x, inside::Bool) = inside ? f(x) : oftype(x, NaN)

for name in (:sqrt, :log, :log2, :log10)
    @eval @inline $(Symbol(:nan_, name))(x) = within($name, x, x >= 0)
end
for name in (:sin, :cos, :tan)
    @eval @inline $(Symbol(:nan_, name))(x) = within($name, x, isfinite(x))
end
for name in (:asin, :acos, :atanh)
    @eval @inline $(Symbol(:nan_, name))(x) = within($name, x, abs(x) <= 1)
end
@inline nan_log1p(x) = within(log1p, x, x >= -1)
@inline nan_acosh(x) = within(acosh, x, x >= 1)

@inline function nan_pow(x::T, y::T) where {T}
    x < 0 || return x^y
    (isinteger(y) || isinf(y) || isinf(x)) || return T(NaN)
    return isinteger(y) && !isinteger(y / 2) ? -(-x)^y : (-x)^y
end

@inline function whole_power(x, ::Val{n}) where {n}
    n < 0 && return inv(whole_power(x, Val(-n)))
    n <= 1 && return n == 0 ? one(x) : x
    half = whole_power(x, Val(n ÷ 2))
    return iseven(n) ? half * half : half * half * x
end

"An index outside the table, or NaN, reads one of its ends."
@inline function entry(table, index)
    within = index > 0 ? min(index, oftype(index, length(table) - 1)) : zero(index)
    return @inbounds table[unsafe_trunc(Int32, within) + 1]
end

"How many of `count` sorted entries, from `first` on, are at most `x`."
@inline function rank(table, x, first, count)
    low, high = zero(count), count
    while low < high
        middle = floor((low + high) / 2)
        low, high = entry(table, first + middle) <= x ? (middle + 1, high) : (low, middle)
    end
    return low
end
