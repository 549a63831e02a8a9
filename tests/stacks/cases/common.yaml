# What several stacks share. All answers in this folder are model-labelled: a model wrote them from the sources that they
# cite, and no GPU has confirmed them. ../cases.py describes the keys.

sources:
  torch: The GPUs that each torch wheel says it was compiled for (torch.cuda.get_arch_list), and the CUDA that it requires
  metadata: The requirements and the description in the package's own wheel
  loaded: These releases were loaded together on a machine without a GPU
  cuda-compatibility: https://docs.nvidia.com/deploy/cuda-compatibility/latest/index.html
  forward-compatibility: https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html
  vllm: https://github.com/vllm-project/vllm/blob/main/docs/getting_started/installation/gpu.cuda.inc.md
  vllm-image: https://github.com/vllm-project/vllm/blob/main/docker/Dockerfile
  sglang: https://github.com/sgl-project/sglang/issues/24302
  bitsandbytes: https://github.com/bitsandbytes-foundation/bitsandbytes/blob/main/docs/source/installation.mdx
  ctranslate2: https://github.com/OpenNMT/CTranslate2/blob/master/CHANGELOG.md
  faster-whisper: https://github.com/SYSTRAN/faster-whisper/blob/master/README.md
  jax: https://github.com/jax-ml/jax/blob/main/docs/installation.md
  tensorflow: https://www.tensorflow.org/install/pip
  rapids: https://docs.nvidia.com/datascience/platform-support/
  xgboost: https://github.com/dmlc/xgboost/blob/master/doc/gpu/index.rst
  ollama: https://docs.ollama.com/gpu.md
  openmm: https://github.com/openmm/openmm/issues/3585
  pytorch-image: https://github.com/pytorch/pytorch/blob/main/Dockerfile

answers:
  cuda-13:
    driver: old
    is: fail
    by: [driver-too-old]
    why: CUDA 13 needs driver 580.
    source: cuda-compatibility
  no-blackwell:
    gpus: [B200]
    is: fail
    by: [arch-not-in-wheel]
    why: PyPI's torch has code up to sm_90, and no PTX, before 2.8.
    source: torch
  linalg-on-t4:
    gpus: [T4]
    is: pass or limited
    by: [libtorch_cuda_linalg]
    why: The MAGMA routines of torch.linalg are lost, since that library has neither sm_75 code nor PTX.
    source: loaded
  older-ptx-on-b200:
    gpus: [B200]
    is: pass or limited
    by: [ptx]
    why: The code reaches Blackwell only as PTX. The first call waits for the compiler, and some kernels are known to fail.
    source: https://github.com/tensorflow/tensorflow/issues/97387
  ctranslate2-ptx:
    gpus: [H100]
    driver: old
    is: fail
    by: [ptx-unsupported-toolchain]
    why: CTranslate2 is built with CUDA 12.8 from 4.6.3 on, and has only PTX for Hopper.
    source: ctranslate2
  vllm-ptx:
    gpus: [H100, B200]
    driver: old
    is: limited or fail
    by: [ptx-unsupported-toolchain]
    why: FlashAttention 2 and Marlin are PTX from a newer CUDA on these GPUs, so vision and quantized models crash.
    source: https://github.com/vllm-project/vllm/issues/31700
  vllm-ptx-13.2:
    gpus: [H100, B200]
    is: limited
    by: [_vllm_fa2_C]
    why: In 0.36.0 the PTX of FlashAttention 2 is from CUDA 13.2, which driver 580 cannot compile. Vision models crash.
    source: https://github.com/vllm-project/vllm/issues/31700
    added: after the first verdicts
  vllm-moe-on-t4:
    gpus: [T4]
    is: pass or limited
    by: [_moe_C]
    why: The quantized kernels for mixtures of experts need Ampere. Dense models run.
    source: vllm
  flashinfer-compiles:
    gpus: [B200]
    is: pass or limited
    by: [nvcc-missing]
    why: FlashInfer is vLLM's default attention on Blackwell, and compiles with an nvcc that the host must supply.
    source: metadata
  sglang-needs-ampere:
    gpus: [T4]
    is: fail
    by: [sgl]
    why: SGLang's kernels are compiled for sm_80 and later.
    source: sglang
  no-ffmpeg:
    is: pass or limited
    by: [torchcodec]
    why: Audio and video files cannot be decoded unless the host has FFmpeg.
    source: loaded
  xformers-on-b200:
    gpus: [B200]
    is: limited or fail
    by: [xformers]
    why: xformers before 0.0.33 chooses its Hopper attention on Blackwell, which crashes.
    source: https://github.com/facebookresearch/xformers/issues/1329
  onnxruntime-on-b200:
    gpus: [B200]
    is: fail
    by: [arch-not-in-wheel]
    why: The CUDA provider has neither sm_100 code nor PTX that Blackwell can use.
    source: loaded
  conda-llama-on-t4:
    gpus: [T4]
    is: fail
    by: [arch-not-in-wheel]
    why: Unlike llama.cpp's own image, conda-forge's build 7880 has neither code nor PTX below sm_80.
    source: The targets in its libggml-cuda.so
    added: after the first verdicts
  leans-on-compat:
    gpus: [T4, A10G, L4, A100, H100, B200]
    driver: old
    is: limited
    by: [compat]
    why: It runs only through the image's forward-compatibility libcuda, which the container runtime must switch on.
    source: forward-compatibility
  may-lean-on-compat:
    gpus: [T4, A10G, L4, A100, H100, B200]
    driver: old
    is: pass or limited
    by: [compat, ptx-unsupported-toolchain]
    added: the second cause, whose summary names that libcuda, after the first verdicts
    why: Its PTX runs only through the image's forward-compatibility libcuda, which the container runtime must switch on.
    source: forward-compatibility
  geforce-has-no-compat:
    gpus: [RTX 4090]
    driver: old
    is: fail
    by: [forward-compat-unsupported-gpu, image-requires-newer-driver, driver-too-old]
    why: The image asks for a newer driver, and forward compatibility does not serve GeForce cards.
    source: forward-compatibility
