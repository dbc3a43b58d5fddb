# Writes OUTPUT, which defines embedded_files() to give the text of each of FILES, by its path from ROOT.
set(entries "")
foreach(path ${FILES})
  file(RELATIVE_PATH name ${ROOT} ${path})
  file(READ ${path} text)
  string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/cuda/codegen/embedded.h\"

std::span<const camshaft::core::cuda::EmbeddedFile> camshaft::core::cuda::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {\n${entries}  };
  return kFiles;
}
")
