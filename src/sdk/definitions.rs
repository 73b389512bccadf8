//! The headers, version macros and libraries of each SDK. The rest of a probe is the same for all SDKs.

use std::ops::Range;

/// File names for ranges of major versions. A name may contain the placeholders `{major}` and `{minor}`.
pub type VersionedFiles = &'static [(Range<u64>, &'static [&'static str])];

const ALL_VERSIONS: Range<u64> = versions_from(0);

const fn versions_from(major: u64) -> Range<u64> {
    major..u64::MAX
}

pub struct SdkDefinition {
    pub name: &'static str,
    /// The headers that may define the version. The first that defines it is used.
    pub version_headers: &'static [&'static str],
    /// One macro for each component of the version, or a single macro for `1000 * major + 10 * minor`.
    pub version_macros: &'static [&'static str],
    /// The headers that must exist.
    pub required_headers: VersionedFiles,
    /// Globs that match all headers of the SDK.
    pub header_globs: &'static [&'static str],
    pub libraries: VersionedFiles,
}

pub const SDK_DEFINITIONS: [SdkDefinition; 5] = [
    SdkDefinition {
        name: "cuda",
        version_headers: &["cuda_runtime_api.h"],
        version_macros: &["CUDART_VERSION"],
        required_headers: &[(ALL_VERSIONS, &["cuda_runtime.h"])],
        header_globs: &["**"],
        libraries: &[
            (0..11, &["libcudart.so.{major}.{minor}"]),
            (11..12, &["libcudart.so.11.0"]),
            (versions_from(12), &["libcudart.so.{major}"]),
        ],
    },
    SdkDefinition {
        name: "cudnn",
        version_headers: &["cudnn_version.h", "cudnn.h"],
        version_macros: &["CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"],
        required_headers: &[
            (ALL_VERSIONS, &["cudnn.h"]),
            (8..9, &["cudnn_ops_infer.h", "cudnn_cnn_infer.h", "cudnn_adv_infer.h"]),
            (versions_from(9), &["cudnn_graph.h", "cudnn_ops.h", "cudnn_cnn.h", "cudnn_adv.h"]),
        ],
        header_globs: &["cudnn*.h"],
        libraries: &[(ALL_VERSIONS, &["libcudnn.so.{major}"])],
    },
    SdkDefinition {
        name: "mkl",
        version_headers: &["mkl_version.h"],
        version_macros: &["__INTEL_MKL__", "__INTEL_MKL_UPDATE__"],
        required_headers: &[(ALL_VERSIONS, &["mkl.h"])],
        header_globs: &["mkl*.h", "i_malloc.h"],
        libraries: &[
            (0..2021, &["libmkl_rt.so"]),
            (2021..2022, &["libmkl_rt.so.1"]),
            (2022..2026, &["libmkl_rt.so.2"]),
            (versions_from(2026), &["libmkl_rt.so"]),
        ],
    },
    SdkDefinition {
        name: "nccl",
        version_headers: &["nccl.h"],
        version_macros: &["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"],
        required_headers: &[],
        header_globs: &["nccl*.h", "nccl_device/**"],
        libraries: &[(ALL_VERSIONS, &["libnccl.so.{major}"])],
    },
    SdkDefinition {
        name: "tensorrt",
        version_headers: &["NvInferVersion.h", "NvInfer.h"],
        version_macros: &["NV_TENSORRT_MAJOR", "NV_TENSORRT_MINOR", "NV_TENSORRT_PATCH"],
        required_headers: &[
            (ALL_VERSIONS, &["NvInfer.h", "NvInferPlugin.h"]),
            (0..9, &["NvUtils.h"]),
            (
                versions_from(6),
                &["NvInferVersion.h", "NvInferRuntime.h", "NvInferRuntimeCommon.h", "NvInferPluginUtils.h"],
            ),
        ],
        header_globs: &["Nv*.h"],
        libraries: &[(ALL_VERSIONS, &["libnvinfer.so.{major}", "libnvinfer_plugin.so.{major}"])],
    },
];
