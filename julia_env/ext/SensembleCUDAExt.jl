module SensembleCUDAExt

using CUDA: CUDA, CUDABackend, CuArray, CuPtr
using Sensemble: Sensemble

Sensemble.backend_for(::Val{:gpu}, index) = (CUDA.device!(index); CUDABackend())
Sensemble.wrap(::CUDABackend, T, address, dims) = unsafe_wrap(CuArray, CuPtr{T}(address), dims)
Sensemble.stream_of(::CUDABackend) = Int(UInt(CUDA.stream().handle))

end
