#include "engine/sequence.h"

#include "support/every_press_request.h"

namespace kvbench::engine {
namespace {

Outcome ask(Sequence& sequence, uint64_t question) {
  sequence.append(random_tokens(question, 4));
  return sequence.generate(
      {.decoding = {.max_new_tokens = 5, .ignore_eos = true}, .details = true});
}

}  // namespace

TEST_CASE("under every press, a sequence and its fork answer as if the other did not exist") {
  const Scratch folder;
  const Tokens context = random_tokens(1, 90);
  for (const Cell& cell : every_press_request(folder, tiny_model().manifest()).cells) {
    const auto after_first_answer = [&] {
      Sequence sequence =
          Sequence::prefill(tiny_model(), context, Compression(cell), {.question_tokens = 3});
      ask(sequence, 2);
      return sequence;
    };
    Sequence original = after_first_answer();
    Sequence fork = original.fork();
    const Outcome of_original = ask(original, 3);
    const Outcome of_fork = ask(fork, 4);
    const Outcome of_original_again = ask(original, 5);

    Sequence unforked = after_first_answer();
    Sequence other = after_first_answer();
    check_equal({.cells = {cell, cell, cell}}, {of_original, of_original_again, of_fork},
                {ask(unforked, 3), ask(unforked, 5), ask(other, 4)});
  }
}

TEST_CASE("a second turn sees the kept entries of the context, and all of the first turn") {
  const Tokens context = random_tokens(1, 60);
  Sequence sequence =
      Sequence::prefill(tiny_model(), context, Compression(cell_of("adakv(knorm)", 0.5)));
  const Outcome first = ask(sequence, 2);
  const Outcome second = ask(sequence, 3);
  const Tokens all = joined({context, random_tokens(2, 4), first.tokens, random_tokens(3, 4)});
  const DensePass dense =
      dense_pass(tiny_model(), all, hiding_evicted(first.kept, 60, std::ssize(all)));
  CHECK(logit_error(second.first_logits, dense.logits[-1]) < 1e-4);
}

TEST_CASE("a sequence keeps the error of its press, and refuses tokens that were not planned") {
  const Tokens context = random_tokens(1, 20);
  Sequence failed = Sequence::prefill(tiny_model(), context, Compression(cell_of("snapkv", 0.5)));
  CHECK(ask(failed, 2).error ==
        "snapkv: needs more tokens than its window_size of 64, and there are 20");
  CHECK(failed.fork().error() == failed.error());

  Sequence planned =
      Sequence::prefill(tiny_model(), context, Compression(cell_of("knorm", 0.5)), {}, 9);
  CHECK(ask(planned, 2).tokens.size() == 5);
  CHECK_THROWS(planned.append(random_tokens(3, 1)));
}

}  // namespace kvbench::engine
