"""
The `diffeqgpu` engine: DiffEqGPU's kernel methods, one thread for each member.

DiffEqGPU's own steppers throw on a step that is too small, accept a NaN error, have no step limit
and never run backward, so one bad member would end or hang the ensemble. The driver and the step
control are therefore ours. `tableaus.jl` is the only file that reads DiffEqGPU's internals.
"""
module Sensemble

using DiffEqGPU: DiffEqGPU, GPUTsit5, GPUVern7, GPUVern9, GPURodas4, GPURodas5P
using ForwardDiff: Dual, partials, value
using GPUArraysCore: allowscalar
using KernelAbstractions: KernelAbstractions, @index, @kernel, CPU, get_backend
using SimpleDiffEq: SimpleDiffEq
using StaticArrays: SMatrix, SVector, similar_type

"The scope in which generated models are defined."
module Models
using SpecialFunctions: erf
include("elementary.jl")
end

include("tableaus.jl")
include("duals.jl")
include("steps.jl")
include("control.jl")
include("jumps.jl")
include("stiffness.jl")
include("recording.jl")
include("driver.jl")
include("bridge.jl")

__init__() = allowscalar(false)

end
