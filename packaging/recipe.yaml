# A conda package for the CPU, on Linux. From the checkout:
#   rattler-build build --recipe packaging/recipe.yaml --output-dir build/conda
package:
  name: kvbench
  version: 0.2.0

source:
  path: ..

build:
  number: 0
  skip: not linux
  script:
    - >-
      cmake -GNinja -B built ${CMAKE_ARGS} -DKVBENCH_TESTS=OFF
      -DCMAKE_INSTALL_PREFIX="$PREFIX" -DPython3_EXECUTABLE="$PREFIX/bin/python"
    - cmake --build built --parallel "$CPU_COUNT"
    - cmake --install built

# The versions of environment.yml.
requirements:
  build:
    - gxx_${{ target_platform }} 15.3.0.*
    - cmake 4.4.4.*
    - ninja 1.13.2.*
  host:
    - libtorch ==2.14.1 cpu_*
    - python 3.13.*
    - cli11 2.7.2.*
    - fmt 12.1.0.*
    - indicators 2.3.*
    - libboost-headers 1.91.0.*
    - libhwy 1.4.0.*
    - libiconv 1.*
    - libsentencepiece 0.2.1.*
    - libutf8proc 2.11.3.*
    - nlohmann_json 3.12.0.*
    - pcre2 10.47.*
    - simdjson 4.6.11.*
    - yaml-cpp 0.8.0.*
  run:
    - libtorch ==2.14.1 cpu_*
    - llvm-openmp
    - pytorch ==2.14.1 cpu_*
    - python 3.13.*
    - huggingface_hub 1.32.*
    - jieba 0.42.1.*
    - matplotlib-base 3.11.*
    - safetensors 0.7.*
    - transformers 5.9.*

tests:
  - script:
      - kvbench doctor
      - kvbench complete -- run --config ru | grep ruler.json

about:
  summary: Benchmarks KV-cache compression methods for language models
  license: Apache-2.0 AND MIT AND CC0-1.0 AND CC-BY-SA-4.0
  license_file:
    - LICENSE
    - datasets/README.md
    - datasets/LICENSES/
