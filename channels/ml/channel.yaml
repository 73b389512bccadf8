# tensorflow-op is left out: it is built against conda-forge's TensorFlow, which this channel's would hide.
# xnnpack needs `--sources`; see its README.
recipes: ../../recipes/{gemm,scs,tensorflow,cudnn-probe,xnnpack}
platforms: [linux-64, linux-aarch64]
upstream: [conda-forge]
publish: published
page: true
