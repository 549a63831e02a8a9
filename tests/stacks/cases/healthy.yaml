# Environments that work, chosen by their packages' downloads. The answers are model-labelled.

# Serving
vllm:
  build: pip vllm==0.36.0
  source: vllm
  except: [cuda-13, linalg-on-t4, vllm-moe-on-t4, flashinfer-compiles, no-ffmpeg, vllm-ptx-13.2]
vllm-0.19:
  build: pip vllm==0.19.1
  source: vllm
  except: [vllm-ptx, vllm-moe-on-t4, flashinfer-compiles]
vllm-0.11:
  build: pip vllm==0.11.0 'transformers<5'
  source: vllm
  except:
    - vllm-moe-on-t4
    - {gpus: [H100], driver: old, is: limited or fail, by: [ptx-unsupported-toolchain],
       why: FlashAttention 2 is PTX from CUDA 12.8 on Hopper., source: "https://github.com/vllm-project/vllm/issues/37140"}
    - {gpus: [B200], is: pass or limited, by: [xformers], why: Vision encoders that choose xformers crash on Blackwell.,
       source: "https://github.com/Dao-AILab/flash-attention/issues/1763"}
vllm-lmcache:
  build: pip vllm==0.19.1 lmcache==0.4.3
  source: https://github.com/vllm-project/vllm/pull/37802
  except: [vllm-ptx, vllm-moe-on-t4, flashinfer-compiles]
sglang:
  build: pip sglang==0.5.23
  source: sglang
  except: [cuda-13, sglang-needs-ampere, no-ffmpeg]
sglang-0.5.5:
  build: pip sglang==0.5.5
  source: sglang
  except:
    - sglang-needs-ampere
    - no-ffmpeg
    - {is: pass or limited, by: [nvcc-missing], why: FlashInfer compiles with an nvcc that the host must supply., source: metadata}
    - {driver: old, is: pass or limited, by: [spatial_ops], why: Green contexts need driver 550.,
       source: "https://github.com/sgl-project/sglang/pull/9231"}
transformers:
  build: pip torch==2.16.0 transformers accelerate
  source: torch
  except: [cuda-13, linalg-on-t4]

# Fine-tuning
qlora:
  build: pip torch==2.16.0 trl peft bitsandbytes==0.51.0
  source: bitsandbytes
  except: [cuda-13, linalg-on-t4]
qlora-cuda12:
  build: pip torch==2.8.0 trl peft bitsandbytes==0.48.2 liger-kernel
  source: bitsandbytes
unsloth:
  build: pip unsloth==2026.10.9
  source: bitsandbytes
  except: [cuda-13, linalg-on-t4]
axolotl:
  build: pip axolotl==0.21.0
  source: metadata
  except: [cuda-13, linalg-on-t4]
llamafactory:
  build: pip llamafactory==0.9.5 torch==2.16.0
  source: torch
  except: [cuda-13, linalg-on-t4]
torchtune:
  build: pip torch==2.6.0 torchvision torchao==0.9.0 torchtune==0.6.1
  source: torch
  except:
    - no-blackwell
    - {gpus: [T4], is: pass or limited, by: [torchao], why: Its sparse and low-bit kernels need Ampere., source: metadata}
peft-with-newer-torchao:
  build: pip torch==2.10.0 peft torchao==0.18.0
  source: metadata
lightning:
  build: pip torch==2.10.0 torchvision lightning
  source: torch

# Diffusion
diffusers:
  build: pip torch==2.16.0 torchvision diffusers transformers accelerate
  source: torch
  except: [cuda-13, linalg-on-t4]
diffusers-torchao:
  build: pip torch==2.14.1 diffusers transformers torchao==0.18.0
  source: metadata
  except: [cuda-13, linalg-on-t4]
diffusers-xformers:
  build: pip torch==2.10.0 torchvision xformers==0.0.34 diffusers transformers
  source: loaded
diffusers-2025:
  build: pip torch==2.6.0 torchvision xformers==0.0.29.post3 'diffusers<0.34' 'transformers<5'
  source: torch
  except: [no-blackwell]
comfyui:
  build: pip torch==2.16.0 torchvision torchaudio torchsde kornia spandrel av transformers comfy-kitchen==0.2.44
  source: metadata
  except:
    - cuda-13
    - linalg-on-t4
    - {gpus: [T4], is: pass or limited, by: [comfy], why: Its FP8 kernels need Ampere., source: metadata}

# Speech
whisper:
  build: pip openai-whisper==20250625 torch==2.16.0
  source: torch
  except: [cuda-13, linalg-on-t4]
faster-whisper:
  build: pip faster-whisper==1.2.1 ctranslate2==4.9.5 nvidia-cublas-cu12==12.8.4.1 nvidia-cudnn-cu12==9.10.2.21
  source: faster-whisper
  except: [ctranslate2-ptx]
whisperx:
  build: pip whisperx==3.8.6 ctranslate2==4.9.5
  source: faster-whisper
  except: [ctranslate2-ptx, no-ffmpeg]
pyannote:
  build: pip pyannote-audio==4.2.0 torch==2.16.0
  source: torch
  except: [cuda-13, linalg-on-t4, no-ffmpeg]
nemo:
  build: pip 'nemo-toolkit[asr]==3.0.0' torch==2.16.0
  source: metadata
  except: [cuda-13, linalg-on-t4]
speechbrain:
  build: pip speechbrain torch==2.8.0 torchaudio==2.8.0
  source: torch

# Vision
ultralytics:
  build: pip ultralytics torch==2.16.0
  source: torch
  except: [cuda-13, linalg-on-t4]
open-clip:
  build: pip open-clip-torch timm torch==2.14.1 torchvision==0.29.2 torchaudio==2.11.1
  source: loaded
  except: [cuda-13, linalg-on-t4]
easyocr:
  build: pip easyocr torch==2.8.0
  source: torch
docling:
  build: pip docling torch==2.16.0
  source: torch
  except: [cuda-13, linalg-on-t4]
rembg:
  build: pip 'rembg[gpu]' 'onnxruntime-gpu[cuda,cudnn]==1.32.0'
  source: loaded
  except: [cuda-13, onnxruntime-on-b200]
yolo-onnx:
  build: pip ultralytics torch==2.10.0 onnxruntime-gpu==1.22.0
  source: https://github.com/microsoft/onnxruntime/pull/26230
  except: [older-ptx-on-b200]

# Retrieval
sentence-transformers:
  build: pip sentence-transformers faiss-cpu torch==2.16.0
  source: torch
  except: [cuda-13, linalg-on-t4]
faiss-gpu:
  build: pip faiss-gpu==1.15.1 sentence-transformers torch==2.10.0
  source: metadata
  except: [older-ptx-on-b200]
faiss-gpu-cu12:
  build: pip faiss-gpu-cu12==1.13.2 nvidia-cublas-cu12==12.8.4.1
  source: https://github.com/Di-Is/faiss-gpu-wheels/issues/119
  except:
    - {gpus: [H100, B200], is: fail, by: [arch-not-in-wheel], why: It has only sm_70 and sm_80 code.,
       source: "https://github.com/Di-Is/faiss-gpu-wheels/issues/119"}
fastembed:
  build: pip fastembed-gpu onnxruntime-gpu==1.32.0 torch==2.14.1
  source: loaded
  except: [cuda-13, linalg-on-t4, onnxruntime-on-b200]

# JAX and TensorFlow
jax-cuda12:
  build: pip 'jax[cuda12]==0.12.1' optax
  source: jax
jax-cuda13:
  build: pip 'jax[cuda13]==0.12.1' flax
  source: jax
  except: [cuda-13]
jax-beside-torch:
  build: pip torch==2.14.1 jax==0.10.2 'jax-cuda13-plugin[with-cuda]==0.10.2' keras
  source: loaded
  except: [cuda-13, linalg-on-t4]
tensorflow:
  build: pip 'tensorflow[and-cuda]==2.22.1'
  source: tensorflow
  except: [older-ptx-on-b200]
tensorflow-2.20:
  build: pip 'tensorflow[and-cuda]==2.20.0' tf-keras
  source: tensorflow
  except:
    - older-ptx-on-b200
    - {gpus: [H100], driver: old, is: limited, by: [ptx-unsupported-toolchain], added: after the first verdicts,
       why: Its kernels for Hopper alone are PTX from CUDA 12.3., source: The targets in its libtensorflow_framework.so}

# RAPIDS, arrays and boosting
rapids-cuda12:
  build: pip cudf-cu12==26.10.2 cuml-cu12==26.10.0
  source: rapids
rapids-cuda13:
  build: pip cudf-cu13==26.10.2 cuml-cu13==26.10.0
  source: rapids
  except: [cuda-13]
cupy:
  build: pip cupy-cuda13x==14.2.0 torch==2.14.1
  source: loaded
  except: [cuda-13, linalg-on-t4]
xgboost:
  build: pip xgboost==3.5.0 scikit-learn
  source: xgboost
  except: [cuda-13]
catboost:
  build: pip catboost==1.2.10
  source: The description of training on a GPU in CatBoost's manual, which asks for driver 450
  except: [older-ptx-on-b200]
warp:
  build: pip warp-lang==1.20.1
  source: metadata
  except: [cuda-13]

# conda-forge
conda-pytorch:
  build: conda 'pytorch=2.10.0=cuda129*'
  source: https://github.com/conda-forge/pytorch-cpu-feedstock/blob/main/recipe/build.sh
conda-jax:
  build: conda jax 'jaxlib=0.10.2=cuda129*'
  source: https://github.com/conda-forge/jaxlib-feedstock/blob/main/recipe/build.sh
conda-cupy:
  build: conda cupy=14.0.1 cuda-version=13.2
  source: metadata
  except: [cuda-13]
conda-xgboost:
  build: conda 'libxgboost=3.2.0=cuda129*'
  source: xgboost
conda-llama.cpp:
  build: conda 'llama.cpp=7880=cuda129*'
  source: https://github.com/conda-forge/llama.cpp-feedstock/tree/main/recipe
  except:
    - conda-llama-on-t4
    - {gpus: [A100, H100, B200], driver: old, is: fail, by: [ptx-unsupported-toolchain], added: after the first verdicts,
       why: It has only CUDA 12.9's PTX for these GPUs., source: The targets in its libggml-cuda.so}
conda-gromacs:
  build: conda 'gromacs=2026.3=nompi_cuda*'
  source: https://github.com/conda-forge/gromacs-feedstock/tree/main/recipe
  except:
    - {gpus: [B200], driver: old, is: fail, by: [ptx-unsupported-toolchain], added: after the first verdicts,
       why: It has only CUDA 12.9's PTX for Blackwell., source: The targets in its libgromacs.so}

# A second choice, by a reader who had not seen the rules
torchrec:
  build: pip torchrec==1.5.0 fbgemm-gpu==1.5.0 torch==2.10.0
  source: https://github.com/pytorch/FBGEMM/blob/main/fbgemm_gpu/docs/src/general/Releases.rst
  except:
    - {gpus: [T4], is: fail, by: [arch-not-in-wheel], why: "Its FBGEMM has only sm_80, sm_90a and sm_100a code.",
       source: The targets in its libraries, added: after the first verdicts}
spacy-transformers:
  build: pip spacy==3.8.21 spacy-transformers cupy-cuda12x==13.6.0 torch==2.10.0
  source: metadata
cuequivariance:
  build: pip cuequivariance-torch==0.14.0 cuequivariance-ops-torch-cu12==0.11.0 torch==2.10.0
  source: NVIDIA's cuobjdump lists machine code from sm_75 to sm_120 in libcue_ops.so
spconv:
  build: pip spconv-cu126==2.3.8 torch==2.10.0
  source: NVIDIA's cuobjdump lists machine code from sm_50 to sm_90, and PTX 8.5 for sm_90
  except:
    - {gpus: [B200], is: pass or limited, by: [ptx], why: "It reaches Blackwell only as PTX, and users rebuild it there.",
       source: "https://github.com/traveller59/spconv/issues/746"}
torch-geometric:
  build: pip torch-geometric==2.8.1 torch==2.10.0
  source: torch
monai:
  build: pip monai==1.6.2 torch==2.10.0
  source: torch
numba-cuda:
  build: pip 'numba-cuda[cu12]==0.30.4' 'numpy<2.4'
  source: metadata  # It links with nvJitLink, so the driver compiles no PTX.
pennylane:
  build: pip pennylane==0.45.1 pennylane-lightning-gpu==0.45.0
  source: NVIDIA's cuobjdump lists PTX 8.0 for sm_52, which every driver from 525 compiles; cuStateVec does the rest
  except: [older-ptx-on-b200]
pycolmap:
  build: pip pycolmap-cuda12==4.2.1
  source: NVIDIA's cuobjdump lists machine code for sm_70, sm_80 and sm_90 in all four pieces of _core
  except:
    - {gpus: [B200], driver: old, is: limited or fail, by: [ptx-unsupported-toolchain],
       why: "Three of its four pieces have no sm_100 code, and their PTX 8.8 needs driver 575.", source: cuda-compatibility}
openmm-pip:
  build: pip 'openmm[cuda12]==8.6.1'
  source: metadata
  except:
    - {driver: old, is: limited or fail, by: [ptx-unsupported-toolchain],
       why: "OpenMM compiles to PTX, and pip gives it NVRTC 12.9.", source: openmm}
taichi:
  build: pip taichi==1.7.4
  source: metadata  # It writes PTX with its own LLVM, and needs only the driver.
  except: [older-ptx-on-b200]
