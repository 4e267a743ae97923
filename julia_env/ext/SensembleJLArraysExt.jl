"A simulated device: JLArrays run on the CPU, and refuse host operands as a GPU's arrays do."
module SensembleJLArraysExt

using JLArrays: JLArray, JLBackend
using Sensemble: Sensemble

Sensemble.backend_for(::Val{:simulated}, index) = JLBackend()
Sensemble.wait_for(::JLBackend) = nothing  # Its launches return when they are done.
Sensemble.address_of(array::JLArray{T}) where {T} = UInt(Base.unsafe_convert(Ptr{T}, array))

end
