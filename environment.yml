# What kvbench is built, run and tested with. The launcher reads this file itself, so keep to one
# package a line. It takes a line that ends in "# [linux]" or the like on that platform only.
name: kvbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Tensors. Where there is no MKL, pytorch brings the cpu_generic build of libtorch.
  - pytorch ==2.14.1 cpu_*
  - libtorch ==2.14.1 cpu_mkl*  # [linux-64]
  - mkl=2026.1.0  # [linux-64]
  # Build tools
  - cxx-compiler=2.0.0
  - gxx=15.3.0  # [linux]
  - ccache=4.14
  - cmake=4.4.4
  - ninja=1.13.2
  - pkg-config=0.29.2
  # C++ libraries
  - cli11=2.7.2
  - doctest=2.5.2
  - fmt=12.1.0
  - indicators=2.3
  - libboost-headers=1.91.0
  - libhwy=1.4.0
  - libsentencepiece=0.2.1
  - libutf8proc=2.11.3
  - nlohmann_json=3.12.0
  - pcre2=10.47
  - simdjson=4.6.11
  - yaml-cpp=0.8.0
  # Python: the exporter, figures for print, tests
  - python=3.13.16
  - huggingface_hub=1.32.0
  - ipykernel=7.4.0
  - matplotlib-base=3.11.2
  - nbclient=0.11.0
  - numpy=2.5.4
  - pandas=3.0.6
  - pip=26.2.1
  - pytest=9.1.1
  - pip:
      - antlr4-python3-runtime==4.13.2  # math-verify's parser
      - arro3-core==0.9.1
      - arro3-io==0.9.1  # Parquet
      - jieba==0.42.1  # the Chinese words of LongBench's metrics
      - math-verify==0.9.0
      - safetensors==0.8.0
      - sentencepiece==0.2.1
      - tokenizers==0.23.3
      - transformers==5.17.0
