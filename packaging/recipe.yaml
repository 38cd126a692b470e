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
    # With this, the environment's own Python can import kvbench.
    - echo ../../../share/kvbench/apps/python > "$PREFIX/lib/python3.13/site-packages/kvbench.pth"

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
    - libpython 3.13.*
    - huggingface_hub 1.32.*
    - jieba 0.42.1.*
    - matplotlib-base 3.11.*
    - numpy 2.*
    - pandas 3.*
    - pip
    - safetensors >=0.7
    - tqdm
    - transformers >=5.9,<5.18

tests:
  - script:
      - kvbench doctor
      - kvbench complete -- run --config ru | grep ruler.json
      # Each gets as far as the missing model only if Python and the engine have found each other.
      - >-
        kvbench presses --check "$PREFIX/share/kvbench/examples/h2o.py" --model ./absent.pt 2>&1
        | grep absent.pt
      - python -c "import kvbench; kvbench.run('ruler.json', settings=['model=./absent.pt'])" 2>&1
        | grep "ValueError.*absent.pt"

about:
  summary: Benchmarks KV-cache compression methods for language models
  license: Apache-2.0 AND MIT AND CC0-1.0 AND CC-BY-SA-4.0
  license_file:
    - LICENSE
    - datasets/README.md
    - datasets/LICENSES/
