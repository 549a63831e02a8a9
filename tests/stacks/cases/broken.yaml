# Environments that people end up with, and that do not work. The answers are model-labelled.

# A package for another CUDA than its environment has
onnxruntime-cuda12-on-13:
  build: pip torch==2.14.1 onnxruntime-gpu==1.26.0
  except: [cuda-13, {is: fail, by: [cuda-library-not-found], why: The CUDA provider needs libcublasLt.so.12., source: loaded}]
onnxruntime-cuda13-on-12:
  build: pip torch==2.10.0 onnxruntime-gpu==1.32.0
  except: [{is: fail, by: [onnxruntime-gpu], why: The CUDA provider needs CUDA 13's libraries., source: loaded}]
faster-whisper-on-13:
  build: pip torch==2.16.0 faster-whisper==1.2.1 ctranslate2==4.9.5
  except: [cuda-13, {is: fail, by: [cuda-library-not-found], why: CTranslate2 opens libcublas.so.12., source: faster-whisper}]
ctranslate2-wants-cudnn8:
  build: pip torch==2.8.0 faster-whisper==1.1.0 ctranslate2==4.4.0
  except: [{is: fail, by: [ctranslate2], why: It aborts for want of libcudnn_ops_infer.so.8., source: faster-whisper}]
torchaudio-cuda13-on-12:
  build: pip torch==2.10.0 torchaudio==2.11.0
  except: [{is: fail, by: [torchaudio], why: Its import fails on libcudart.so.13., source: loaded}]
cupy-cuda12-on-13:
  build: pip torch==2.14.1 cupy-cuda12x==14.2.0
  except: [cuda-13, {is: fail, by: [cupy-cuda12x], why: "cuBLAS, cuSOLVER and cuFFT do not load.", source: loaded}]
jax-cuda12-on-13:
  build: pip torch==2.14.1 jax==0.10.2 jax-cuda12-plugin==0.10.2
  except: [cuda-13, {is: fail, by: [jax-cuda12], why: JAX finds no CUDA 12 library and uses the CPU., source: loaded}]
bitsandbytes-too-old-for-13:
  build: pip torch==2.14.1 bitsandbytes==0.47.0
  except: [cuda-13, {is: fail, by: [bitsandbytes], why: It has no library for CUDA 13., source: loaded}]
vllm-cuda13-on-12:
  build: pip torch==2.10.0 torchvision; pip --no-deps vllm==0.36.0
  except:
    - {is: fail, by: [vllm], why: Its import fails on libcudart.so.13., source: "https://github.com/vllm-project/vllm/issues/52300"}

# An extension for another torch
torchcodec-for-older-torch:
  build: pip torch==2.14.1 torchcodec==0.10.0
  except: [cuda-13, {is: fail, by: [extension-built-for-other-torch], why: Its import fails on a symbol of c10., source: loaded}]
torchvision-for-older-torch:
  build: pip torch==2.8.0 torchvision==0.23.0; pip torch==2.10.0
  except:
    - {is: fail, by: [torchvision], why: Its operators do not load after torch alone is upgraded.,
       source: "https://github.com/Engineer-of-Stuff/stable-diffusion-paperspace/issues/111"}
xformers-for-older-torch:
  build: pip torch==2.14.1 xformers==0.0.35
  except:
    - cuda-13
    - linalg-on-t4
    - {is: limited or fail, by: [xformers], why: Its extension cannot load. It falls back to torch's attention., source: loaded}
vllm-after-torch-upgrade:
  build: pip vllm==0.11.0 'transformers<5'; pip torch==2.10.0 torchvision==0.25.0 torchaudio==2.10.0
  except: [{is: fail, by: [extension-built-for-other-torch], why: vLLM's binaries fit only the torch that it pins., source: vllm}]

# One package over another's files
cudnn-cu12-over-cu13:
  build: pip torch==2.14.1; pip --no-deps nvidia-cudnn-cu12==9.10.2.21
  except: [cuda-13, {is: fail, by: [cudnn], why: torch finds cuDNN 9.10 where it needs 9.24., source: loaded}]
nccl-cu12-over-cu13:
  build: pip torch==2.14.1; pip nvidia-nccl-cu12==2.27.5
  except:
    - cuda-13
    - {is: fail, by: [nccl], why: Importing torch fails on ncclCommResume., source: "https://github.com/pytorch/pytorch/issues/186591"}
onnxruntime-cpu-over-gpu:
  build: pip torch==2.14.1 onnxruntime-gpu==1.32.0; pip onnxruntime==1.32.0
  except: [cuda-13, {is: fail, by: [package-overwritten], why: The CPU build replaces the GPU build's module., source: loaded}]
two-cupys:
  build: pip torch==2.14.1 cupy-cuda13x==14.2.0; pip cupy-cuda12x==14.3.0
  except: [cuda-13, {is: fail, by: [cupy], why: The CUDA 12 build replaces the one that fits., source: loaded}]

# A library that is too old, or missing
cudnn-older-than-torch:
  build: pip torch==2.8.0; pip --no-deps nvidia-cudnn-cu12==9.1.0.70
  except:
    - {is: fail, by: [cudnn-version-incompatible], why: torch 2.8 refuses a cuDNN before 9.8.,
       source: "https://github.com/m-bain/whisperX/issues/1297"}
nvjitlink-older-than-cusparse:
  build: pip torch==2.10.0; pip --no-deps nvidia-nvjitlink-cu12==12.1.105
  except:
    - {is: fail, by: [nvjitlink], why: Importing torch fails on a symbol that cuSPARSE needs.,
       source: "https://github.com/pytorch/pytorch/pull/141063"}
faster-whisper-alone:
  build: pip faster-whisper==1.2.1 ctranslate2==4.9.5
  except:
    - {is: limited or fail, by: [ctranslate2], why: It needs a cuBLAS 12 that it does not install., source: faster-whisper}
tensorflow-alone:
  build: pip tensorflow==2.22.1
  except:
    - {is: limited or fail, by: [tensorflow], why: "Without the and-cuda extra, it has no CUDA libraries.", source: tensorflow}
conda-cpu-pytorch:
  build: conda 'pytorch=2.10.0=cpu_mkl_py313*'
  except:
    - {is: fail, by: [torch-cpu-only], why: conda chooses this build on a machine without a driver.,
       source: "https://github.com/conda-forge/pytorch-cpu-feedstock/tree/main/recipe"}

# Code that does not fit the host
sgl-kernel-0.2.7:
  build: pip --no-deps sgl-kernel==0.2.7
  source: https://github.com/sgl-project/sglang/issues/5062
  except:
    - {gpus: [T4, A10G, L4, A100, H100, RTX 4090], driver: old, is: fail, by: [driver-too-old],
       why: "It imports cuGreenCtxDestroy, which came with driver 550.", source: "https://github.com/sgl-project/sglang/issues/8432"}
    - {gpus: [T4, B200], is: pass or limited or fail, by: [sgl], why: The CUDA 12.4 build is meant for sm_80 to sm_90.,
       source: "https://github.com/sgl-project/sglang/issues/5062"}
faiss-gpu-1.7.2:
  build: PYTHON=3.10 pip faiss-gpu==1.7.2 'numpy<2'
  source: https://github.com/facebookresearch/faiss/issues/2064
  except:
    - {gpus: [A10G, L4, A100, H100, B200, RTX 4090], is: limited or fail, by: [faiss],
       why: Its CUDA 10 cuBLAS fails on Ampere and later., source: "https://github.com/facebookresearch/faiss/issues/2064"}
onnxruntime-1.23:
  build: pip torch==2.8.0 onnxruntime-gpu==1.23.0
  source: https://github.com/microsoft/onnxruntime/pull/26230
  except:
    - {gpus: [B200], is: fail, by: [arch-not-in-wheel], why: Its only PTX is for Hopper alone.,
       source: "https://github.com/microsoft/onnxruntime/pull/26230"}
xformers-0.0.32:
  build: pip torch==2.8.0 xformers==0.0.32.post2
  source: https://github.com/facebookresearch/xformers/issues/1329
  except: [xformers-on-b200]
conda-openmm-newer-than-driver:
  build: conda openmm=8.6.1 cuda-version=13.4
  except:
    - cuda-13
    - {is: limited or fail, by: [ptx-unsupported-toolchain], why: OpenMM compiles to PTX with an NVRTC that is newer than the driver.,
       source: openmm}

# Images
image-torch-without-its-libraries:
  build: system; pip torch==2.10.0; rm -r "$SITE"/nvidia*
  image: {}
  except:
    - {is: fail, by: [cuda-library-not-found], why: Poetry left NVIDIA's wheels out.,
       source: "https://github.com/pytorch/pytorch/issues/100974"}
image-with-stub-first:
  build: system; pip torch==2.10.0; cuda 12.9 cudart; stub_driver
  image: {env: {LD_LIBRARY_PATH: "/usr/local/cuda/lib64/stubs:/usr/local/cuda/lib64"}}
  except:
    - {is: fail, by: [stub-libcuda-loaded], why: The stub is loaded in place of the driver.,
       source: "https://github.com/tensorflow/tensorflow/issues/41976"}

# A second choice, by a reader who had not seen the rules
paddle-beside-torch:
  build: pip paddlepaddle-gpu==2.6.2 torch==2.10.0
  except:
    - {is: limited or fail, by: [paddle], why: "It opens cuDNN 8 and CUDA 11's cuBLAS by name, and nothing installs them.",
       source: "https://github.com/PaddlePaddle/Paddle/issues/59011"}
autoawq-kernels-for-older-torch:
  build: pip autoawq-kernels==0.0.9 torch==2.10.0
  except:
    - {is: fail, by: [extension-built-for-other-torch], why: "Its wheel fits only the torch 2.5 that it was built with.",
       source: "https://github.com/casper-hansen/AutoAWQ/issues/466"}
fbgemm-for-newer-torch:
  build: pip torchrec==1.5.0 fbgemm-gpu==1.5.0 torch==2.8.0
  except:
    - {is: fail, by: [fbgemm], why: "It is built for torch 2.10, and requires no torch.",
       source: "https://github.com/pytorch/FBGEMM/issues/2715"}
onnxruntime-genai-on-cuda12:
  build: pip onnxruntime-genai-cuda==0.18.0 torch==2.10.0
  except:
    - {is: fail, by: [onnxruntime], why: "It brings onnxruntime-gpu 1.32, which needs CUDA 13's libraries.", source: metadata}
