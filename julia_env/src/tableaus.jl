# DiffEqGPU's coefficients as matrices. They are not public, hence the pinned version.

const Explicit = Union{GPUTsit5,GPUVern7,GPUVern9}
const Rosenbrock = Union{GPURodas4,GPURodas5P}

const METHODS = Dict(
    "tsit5" => GPUTsit5(),
    "vern7" => GPUVern7(),
    "vern9" => GPUVern9(),
    "rodas4" => GPURodas4(),
    "rodas5p" => GPURodas5P(),
)

"The error estimate goes as the step to this power."
error_order(::GPURodas4) = 4
error_order(::Union{GPUTsit5,GPURodas5P}) = 5
error_order(::GPUVern7) = 7
error_order(::GPUVern9) = 9

"How far the region of stability reaches along the negative axis."
boundary(::GPUTsit5) = 3.5
boundary(::GPUVern7) = 4.6
boundary(::GPUVern9) = 4.4

@inline linear_solve(matrix, vector) = DiffEqGPU.linear_solve(matrix, vector)

"The fields of `parts` that match `pattern`, placed by the one or two numbers in their names."
function gather(pattern::Regex, size::Dims, parts...)
    found = zeros(size)
    for part in parts, name in propertynames(part)
        numbers = match(pattern, String(name))
        isnothing(numbers) || (found[parse.(Int, numbers.captures)...] = getproperty(part, name))
    end
    return found
end

"""
`a[stage, earlier]`, also for the stages past `stages` that only dense output needs; the weights
`b` of the step and `error` of its estimate; and `dense[stage, power]`, a polynomial for each stage.
"""
function tableau(::Type{GPUTsit5})
    _, rows, error, polynomials = SimpleDiffEq._build_atsit5_caches(Float64)
    a = zeros(7, 7)
    a'[[earlier < stage for earlier in 1:7, stage in 1:7]] = rows
    dense = [polynomials[1:4]'; zeros(6) reshape(collect(polynomials[5:end]), 3, 6)']
    return (; stages = 7, a, b = a[7, :], error = collect(error), dense)
end
tableau(::Type{GPUVern7}) = verner(DiffEqGPU.Vern7Tableau(Float64, Float64), 10, 16, 7)
tableau(::Type{GPUVern9}) = verner(DiffEqGPU.Vern9Tableau(Float64, Float64), 16, 26, 9)

verner(given, stages, all_stages, degree) = (;
    stages,
    a = gather(r"^a(\d\d)(\d+)$", (all_stages, all_stages), given, given.extra),
    b = gather(r"^b(\d+)$", (stages,), given),
    error = gather(r"^btilde(\d+)$", (stages,), given),
    dense = gather(r"^r(\d\d)(\d)$", (all_stages, degree), given.interp),
)

"In the notation of Hairer and Wanner, Solving ODEs II, section IV.7."
tableau(::Type{<:GPURodas4}) = rodas(DiffEqGPU.Rodas4Tableau(Float64, Float64), 6, 5, 2)
tableau(::Type{<:GPURodas5P}) = rodas(DiffEqGPU.Rodas5PTableau(Float64, Float64), 8, 6, 3)

function rodas(given, stages, listed, dense_terms)
    a = gather(r"^a(\d)(\d)$", (stages + 1, stages), given)
    for stage in (listed + 1):(stages + 1)  # Each adds the stage before to the point before.
        a[stage, :] = a[stage - 1, :]
        a[stage, stage - 1] = 1
    end
    nodes = gather(r"^c(\d)$", (stages,), given)
    nodes[listed:end] .= 1
    coupling = gather(r"^C(\d)(\d)$", (stages, stages), given)
    drift = gather(r"^d(\d)$", (stages,), given)
    dense = gather(r"^h(\d)(\d)$", (dense_terms + 1, stages), given)[2:end, :]
    return (; stages, a, nodes, coupling, drift, dense, gamma = given.γ)
end
