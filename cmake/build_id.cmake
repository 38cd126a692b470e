# Writes OUTPUT, which defines build_id() from VERSION and the sources under ROOT.
file(GLOB_RECURSE sources ${ROOT}/*.h ${ROOT}/*.cpp ${ROOT}/*.cuh ${ROOT}/*.cu)
foreach(source IN LISTS sources)
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 8 digest)
file(WRITE ${OUTPUT} "#include \"run/build_id.h\"
const char* kvbench::run::build_id() { return \"${VERSION}+${digest}\"; }
")
