# Popular images, rebuilt as folders from their Dockerfiles. The answers are model-labelled.
#
# In all of them, Debian stands in for Ubuntu, conda-forge's Python for the system's, NVIDIA's wheels for its Debian
# packages of the same libraries, and conda-forge's cuda-compat-impl for cuda-compat. `stand-ins` names the rest.

pytorch-pip:
  build: |
    system gcc
    pip torch==2.10.0 torchvision torchaudio==2.10.0
  image:
    env: {LD_LIBRARY_PATH: "/usr/local/nvidia/lib:/usr/local/nvidia/lib64", NVIDIA_VISIBLE_DEVICES: all}
    command: [/bin/bash]
  stand-ins: PyPI's wheels for the same builds on PyTorch's index.
  source: pytorch-image

pytorch-conda:
  build: |
    system gcc
    PREFIX=$ROOT/opt/conda SITE=$ROOT/opt/conda/lib/python3.12/site-packages
    conda python=3.12
    pip torch==2.6.0 torchvision torchaudio==2.6.0
    as_conda_packages
  image:
    env: {LD_LIBRARY_PATH: "/usr/local/nvidia/lib:/usr/local/nvidia/lib64", NVIDIA_VISIBLE_DEVICES: all}
    command: [/bin/bash]
  stand-ins: >
    The image had this layout up to 2.4. The wheels of torch 2.6, recorded as conda records them and with an .egg-info in
    place of their RECORD, stand in for the packages of the pytorch and nvidia channels.
  source: pytorch-image
  except: [no-blackwell]

ngc-pytorch:
  build: |
    system gcc ffmpeg
    cuda 12.9 cudart nvrtc nvcc cublas cufft curand cusolver cusparse nvjitlink cufile cupti
    compat 575.57.08 compat/lib.real
    pip torch==2.10.0 torchvision
    move_to_system cudnn nccl cusparselt nvshmem
    rm -r "$SITE"/nvidia*
    pip --no-deps transformer-engine-cu12==2.8.0 transformer-engine==2.8.0
    borrow vllm==0.19.1 vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so flash_attn-2.7.4.post1 flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so
  image:
    env:
      CUDA_VERSION: 12.9.1.010
      NVIDIA_REQUIRE_CUDA: cuda>=9.0
      NVIDIA_VISIBLE_DEVICES: all
      LD_LIBRARY_PATH: "/usr/local/lib/python3.12/dist-packages/torch/lib:/usr/local/cuda/compat/lib:/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
      _CUDA_COMPAT_PATH: /usr/local/cuda/compat
    command: [/opt/nvidia/nvidia_entrypoint.sh]
  stand-ins: >
    NGC publishes no Dockerfile, so this follows its release notes and a published copy of its variables. PyPI's torch
    without its NVIDIA wheels stands in for NVIDIA's build, and vLLM's FlashAttention 2 for flash-attn. Apex, DALI and
    TensorRT are left out.
  source: https://docs.nvidia.com/deeplearning/frameworks/pytorch-release-notes/rel-25-12.html
  except:
    - may-lean-on-compat
    - {gpus: [RTX 4090], driver: old, is: pass or limited, by: [ptx, compat],
       why: "The entrypoint falls back to the host's driver, which cannot load the toolkit's PTX.", source: forward-compatibility}

vllm-openai:
  build: &vllm-openai |
    system gcc ffmpeg
    cuda 13.0 cudart nvrtc nvcc cublas curand
    compat 590.48.01 compat 580.95.05
    pip vllm==0.36.0 accelerate bitsandbytes timm runai-model-streamer nixl==1.5.2
    pip --no-deps sgl-deep-ep==0.1.2.post1
    rename sgl_deep_ep deep_ep
  image: &vllm-image
    env:
      CUDA_VERSION: 13.0.2
      NVIDIA_REQUIRE_CUDA: >-
        cuda>=13.0 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=535,driver<536
        brand=tesla,driver>=570,driver<571 brand=nvidia,driver>=570,driver<571
      NVIDIA_VISIBLE_DEVICES: all
      LD_LIBRARY_PATH: "/usr/local/nvidia/lib64:/usr/local/cuda/lib64:/usr/local/nvidia/lib"
    command: [vllm, serve]
  stand-ins: >
    SGLang's wheel of DeepEP for the one that the Dockerfile builds, and the compat library of driver 590 under the name of
    580's. FlashInfer's cache of compiled kernels is left out.
  source: vllm-image
  except: [leans-on-compat, geforce-has-no-compat, linalg-on-t4, vllm-moe-on-t4, vllm-ptx-13.2]

vllm-openai-lmcache:
  build: [*vllm-openai, pip --no-deps lmcache==0.4.3 cupy-cuda12x==14.3.0]
  image: *vllm-image
  stand-ins: As for vllm-openai.
  source: vllm-image
  except:
    - leans-on-compat
    - geforce-has-no-compat
    - linalg-on-t4
    - vllm-moe-on-t4
    - vllm-ptx-13.2
    - {is: limited, by: [lmcache, cupy], why: LMCache's connector fails on libcudart.so.12. Serving without it works.,
       source: "https://github.com/vllm-project/vllm/issues/37801"}

ollama:
  build: |
    system
    PREFIX=$WORK/12 conda 'ollama=0.12.1=cuda_129*'
    PREFIX=$WORK/13 conda 'ollama=0.17.0=cuda_130*'
    mkdir -p "$ROOT"/usr/lib/ollama/cuda_v12 "$ROOT"/usr/lib/ollama/cuda_v13
    cp -al "$WORK"/13/bin/ollama "$ROOT"/usr/bin/
    find "$WORK"/13/lib/ollama \( -name 'libggml-base*' -o -name 'libggml-cpu*' \) -exec cp -alf {} "$ROOT"/usr/lib/ollama/ \;
    for major in 12 13; do
      find "$WORK"/$major/lib/ollama \( -name 'libggml-cuda*' -o -name 'libcu*' \) -exec cp -al {} "$ROOT"/usr/lib/ollama/cuda_v$major/ \;
    done
  image:
    env: {LD_LIBRARY_PATH: "/usr/local/nvidia/lib:/usr/local/nvidia/lib64", NVIDIA_VISIBLE_DEVICES: all}
    command: [/bin/ollama, serve]
  stand-ins: >
    conda-forge's builds of two releases, which use ollama's own presets, for the runners in cuda_v12 and cuda_v13. The
    Vulkan and MLX runners are left out.
  source: ollama
  except:
    - {gpus: [B200], driver: old, is: fail, by: [ptx-unsupported-toolchain], added: after the first verdicts,
       why: "The stand-in for cuda_v12 has only CUDA 12.9's PTX for it.", source: The targets in its libggml-cuda.so}

llama.cpp:
  build: |
    system
    cuda 12.9 cudart nvrtc cublas cufft curand cusolver cusparse nvjitlink
    compat 575.57.08 compat
    PREFIX=$WORK/llama conda 'llama.cpp=7880=cuda129*'
    mkdir "$ROOT"/app
    cd "$WORK"/llama
    cp -al bin/llama-server lib/libggml* lib/libllama* lib/libmtmd* lib/libstdc++.so* "$ROOT"/app/
  image:
    env:
      CUDA_VERSION: 12.9.1
      NVIDIA_REQUIRE_CUDA: >-
        cuda>=12.9 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=535,driver<536
        brand=tesla,driver>=570,driver<571 brand=nvidia,driver>=570,driver<571
      NVIDIA_VISIBLE_DEVICES: all
      LD_LIBRARY_PATH: /usr/local/cuda/lib64:/app
    command: [/app/llama-server]
  stand-ins: >
    conda-forge's build with its libstdc++ for the one that the Dockerfile compiles, /app on LD_LIBRARY_PATH for that
    one's RUNPATH, and CUDA 12.9 for 12.8.
  source: https://github.com/ggml-org/llama.cpp/blob/master/.devops/cuda.Dockerfile
  except: [may-lean-on-compat, geforce-has-no-compat, conda-llama-on-t4]
