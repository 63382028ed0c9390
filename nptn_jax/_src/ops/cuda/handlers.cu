// The kernel's entry points for XLA. calls.py lists each one's operands and results.
#include "launch.cuh"
#include "tf32_launch.cuh"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace nptn {
namespace {

struct Call {
  Layout layout;
  cudaStream_t stream;
  bool with_bias;
  Buffer operand[3], result[2];
};

// Empty buffers are null: there are no winners where G = 1 or no derivative is taken.
Buffer DataOf(const ffi::AnyBuffer& buffer) {
  return {buffer.element_count() ? buffer.untyped_data() : nullptr};
}

cudaError_t RunForward(const Call& c) {
  const auto launch = c.layout.tiles ? tf32::LaunchForward<false> : LaunchForward<false>;
  return launch(c.layout, c.stream, c.operand[0], c.operand[1], c.result[1], true, c.result[0]);
}

cudaError_t RunReplay(const Call& c) {
  const auto launch = c.layout.tiles ? tf32::LaunchForward<true> : LaunchForward<true>;
  return launch(c.layout, c.stream, c.operand[0], c.operand[1], c.operand[2], c.with_bias,
                c.result[0]);
}

cudaError_t RunInputGradient(const Call& c) {
  const auto [weights, dy, winners] = c.operand;
  const auto [dx, scratch] = c.result;
  return c.layout.tiles
             ? tf32::LaunchInputGradient(c.layout, c.stream, weights, dy, winners, dx, scratch)
             : LaunchInputGradient(c.layout, c.stream, weights, dy, winners, dx);
}

cudaError_t RunWeightGradient(const Call& c) {
  const auto launch = c.layout.tiles ? tf32::LaunchWeightGradient : LaunchWeightGradient;
  return launch(c.layout, c.stream, c.operand[0], c.operand[1], c.operand[2], c.with_bias,
                c.result[0]);
}

template <cudaError_t (*kRun)(const Call&), size_t kOperands, size_t kResults>
ffi::Error Handle(cudaStream_t stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Span<const int64_t> sizes, bool with_bias) {
  if (operands.size() != kOperands || results.size() != kResults) {
    return ffi::Error::InvalidArgument("wrong number of operands or results");
  }
  Call call = {ReadLayout(sizes.begin()), stream, with_bias, {}, {}};
  for (size_t i = 0; i < kOperands; ++i) {
    call.operand[i] = DataOf(operands.get<ffi::AnyBuffer>(i).value());
  }
  for (size_t i = 0; i < kResults; ++i) {
    call.result[i] = DataOf(*results.get<ffi::AnyBuffer>(i).value());
  }
  const cudaError_t status = kRun(call);
  if (status == cudaSuccess) return ffi::Error::Success();
  return ffi::Error::Internal(std::string("the NPTN kernel: ") + cudaGetErrorString(status));
}

}  // namespace
}  // namespace nptn

// The handlers only enqueue kernels, so XLA may capture them in a CUDA graph.
#define NPTN_HANDLER(symbol, run, operands, results)                                \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(symbol, (nptn::Handle<nptn::run, operands, results>), \
                                ffi::Ffi::Bind()                                    \
                                    .Ctx<ffi::PlatformStream<cudaStream_t>>()       \
                                    .RemainingArgs()                                \
                                    .RemainingRets()                                \
                                    .Attr<ffi::Span<const int64_t>>("sizes")        \
                                    .Attr<bool>("with_bias"),                       \
                                {ffi::Traits::kCmdBufferCompatible})

NPTN_HANDLER(nptn_cuda_forward, RunForward, 2, 2);
NPTN_HANDLER(nptn_cuda_replay, RunReplay, 3, 1);
NPTN_HANDLER(nptn_cuda_input_gradient, RunInputGradient, 3, 2);
NPTN_HANDLER(nptn_cuda_weight_gradient, RunWeightGradient, 3, 1);
