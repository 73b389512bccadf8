#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

REGISTER_OP("SquareEach").Input("x: float").Output("y: float").SetShapeFn(tf::shape_inference::UnchangedShape);

struct SquareEach : tf::OpKernel {
    using OpKernel::OpKernel;

    void Compute(tf::OpKernelContext *context) override {
        const tf::Tensor &x = context->input(0);
        tf::Tensor *y = nullptr;
        OP_REQUIRES_OK(context, context->allocate_output(0, x.shape(), &y));
        y->flat<float>() = x.flat<float>().square();
    }
};

REGISTER_KERNEL_BUILDER(Name("SquareEach").Device(tf::DEVICE_CPU), SquareEach);
