// The kernel's entry points for XLA. calls.py lists each one's operands and results.
#include "passes.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace nptn {
namespace {

// Multiply-adds that repay waking one more thread.
constexpr double kWorkPerThread = 1e6;

// One call: its layout, and its buffers by position. The four index tables come first.
class Call {
 public:
  Call(ffi::RemainingArgs args, ffi::RemainingRets results, ffi::Span<const int64_t> sizes)
      : args_(args), results_(results) {
    layout = ReadLayout(sizes.begin(), Buffer<int32_t>(0), Buffer<int32_t>(1), Buffer<int32_t>(2),
                        Buffer<int32_t>(3));
  }

  // Empty buffers are null: there are no winners where G = 1 or no derivative is taken.
  template <typename T>
  T* Operand(int i) const {
    return Buffer<T>(4 + i);
  }
  template <typename T>
  T* Result(int i) const {
    return Data<T>(*results_.get<ffi::AnyBuffer>(i).value());
  }

  Layout layout;

 private:
  template <typename T>
  static T* Data(const ffi::AnyBuffer& buffer) {
    return buffer.element_count() ? static_cast<T*>(buffer.untyped_data()) : nullptr;
  }
  template <typename T>
  T* Buffer(int i) const {
    return Data<T>(args_.get<ffi::AnyBuffer>(i).value());
  }

  ffi::RemainingArgs args_;
  ffi::RemainingRets results_;
};

Stages ForwardStages(const Call& call, bool) {
  return ForwardPass(call.layout, call.Operand<float>(0), call.Operand<float>(1),
                     call.Result<float>(0), call.Result<Words>(1), call.Result<Floats>(2));
}

Stages ReplayStages(const Call& call, bool with_bias) {
  return ReplayPass(call.layout, call.Operand<float>(0), call.Operand<float>(1),
                    call.Operand<Words>(2), with_bias, call.Result<float>(0), call.Result<Floats>(1));
}

Stages InputGradientStages(const Call& call, bool) {
  return InputGradientPass(call.layout, call.Operand<float>(0), call.Operand<float>(1),
                           call.Operand<Words>(2), call.Result<float>(0), call.Result<Floats>(1),
                           call.Result<Floats>(2));
}

Stages WeightGradientStages(const Call& call, bool with_bias) {
  return WeightGradientPass(call.layout, call.Operand<float>(0), call.Operand<float>(1),
                            call.Operand<Words>(2), with_bias, call.Result<float>(0),
                            call.Result<Floats>(1), call.Result<Floats>(2));
}

template <Stages (*kStages)(const Call&, bool)>
ffi::Error Handle(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets results,
                  ffi::Span<const int64_t> sizes, bool with_bias) {
  const Call call(args, results, sizes);
  const Layout& l = call.layout;
  const double work = double(l.problems) * l.batch * l.out.size * l.taps * l.in.channels *
                      l.out.channels * l.chunks * l.width;
  const double threads = std::min<double>(pool.num_threads(), 1 + work / kWorkPerThread);
  RunStages(pool, int64_t(threads), kStages(call, with_bias));
  return ffi::Error::Success();
}

}  // namespace
}  // namespace nptn

#define NPTN_HANDLER(symbol, stages)                                \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(symbol, nptn::Handle<nptn::stages>, \
                                ffi::Ffi::Bind()                    \
                                    .Ctx<ffi::ThreadPool>()         \
                                    .RemainingArgs()                \
                                    .RemainingRets()                \
                                    .Attr<ffi::Span<const int64_t>>("sizes") \
                                    .Attr<bool>("with_bias"))

NPTN_HANDLER(nptn_forward, ForwardStages);
NPTN_HANDLER(nptn_replay, ReplayStages);
NPTN_HANDLER(nptn_input_gradient, InputGradientStages);
NPTN_HANDLER(nptn_weight_gradient, WeightGradientStages);

extern "C" int nptn_lanes() { return nptn::kLanes; }
