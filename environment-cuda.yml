# What changes in environment.yml on a Linux machine with an NVIDIA GPU. The launcher replaces
# each package there by the one of the same name here, and adds the others.
dependencies:
  - pytorch ==2.10.0 cuda129_mkl*
  - libtorch ==2.10.0 cuda129_mkl*
  - mkl=2025.3.1
  # nvcc 12.9 takes no newer gcc.
  - gxx=14.4.0
  - cxx-compiler=1.11.0
  - cuda-version=12.9
  - cuda-nvcc=12.9.86
  # libtorch's headers and CMake files ask for these.
  - cuda-cudart-dev=12.9.79
  - cuda-nvrtc-dev=12.9.86
  - cuda-nvtx-dev=12.9.79
  - libcublas-dev=12.9.2.10
  - libcufft-dev=11.4.1.4
  - libcurand-dev=10.3.10.19
  - libcusolver-dev=11.7.5.82
  - libcusparse-dev=12.5.10.65
