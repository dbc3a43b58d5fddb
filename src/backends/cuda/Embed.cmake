# Writes OUTPUT, which defines embedded_files() to give the text of each of FILES.
set(entries "")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/cuda/embedded.h\"

std::span<const camshaft::core::cuda::EmbeddedFile> camshaft::core::cuda::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {\n${entries}  };
  return kFiles;
}
")
