// Prints the tokens that follow a prompt, as they come.
//   generate model.plan 1 338 263
#include <camshaft/camshaft.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: generate PLAN TOKEN...\n";
    return 2;
  }
  camshaft::Tokens prompt;
  for (int i = 2; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));

  const camshaft::Generator generator(argv[1]);
  camshaft::Generation generation = generator.start({prompt}, {.max_new_tokens = 16});
  for (auto tokens = generation.next(); !tokens.empty(); tokens = generation.next())
    std::cout << tokens[0] << " " << std::flush;
  std::cout << "\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
