#include <doctest/doctest.h>

#include "base/hash.h"
#include "base/random.h"
#include "base/suggest.h"
#include "base/utf8.h"

#include <algorithm>
#include <array>
#include <map>

namespace kvbench {
namespace {

TEST_CASE("UTF-8 is checked as RFC 3629 defines it") {
  CHECK_FALSE(find_invalid_utf8("aé€😀\xf4\x8f\xbf\xbf").has_value());
  for (const std::string bad : {"\x80", "\xc0\xaf", "\xe0\x80\xaf", "\xed\xa0\x80", "\xe2\x82",
                                "\xf4\x90\x80\x80", "\xff"}) {
    CHECK(find_invalid_utf8("é" + bad) == 2);
  }
  CHECK(place_in("f", "a\néé!", 6, 10) == "f:11:3");
}

// The expected values are those of Python's str.lower, str.strip and str.split.
TEST_CASE("case and whitespace are Unicode's") {
  CHECK(to_lower("ÀB ЖẞİI") == "àb жßi\u0307i");
  CHECK(to_lower("ΟΔΟΣ ΣΑΣ. Σ ΑΣ'Α") == "οδος σας. σ ασ'α");
  CHECK(trim("\u00a0\x1c a b\u3000\n") == "a b");
  CHECK(trim("\u200bx") == "\u200bx");
  CHECK(trim(" \t").empty());
  CHECK(trim("x \x80") == "x \x80");
  CHECK(split_words(" a\u2003é\x1f\nc") == std::vector<std::string_view>{"a", "é", "c"});
  int whitespace = 0;
  for (char32_t code_point = 0; code_point < 0x110000; ++code_point) {
    whitespace += is_whitespace(code_point) ? 1 : 0;
  }
  CHECK(whitespace == 29);
  CHECK(std::ranges::all_of(std::u32string_view(U"a_9é中½"), is_word_character));
  CHECK(std::ranges::none_of(std::u32string_view(U" -’\u0301"), is_word_character));
}

TEST_CASE("the nearest name is suggested only if it is near") {
  const std::vector<std::string> known{"knorm", "snapkv", "streaming_llm"};
  CHECK(suggestion("snapk", known) == "; did you mean \"snapkv\"?");
  CHECK(suggestion("KNORM", known) == "; did you mean \"knorm\"?");
  CHECK(suggestion("stream", known) == "; did you mean \"streaming_llm\"?");
  CHECK(suggestion("StreamingLLMPress", known) == "; did you mean \"streaming_llm\"?");
  CHECK(unknown_name("press", "zzz", known) ==
        "unknown press \"zzz\"; choose from knorm, snapkv, streaming_llm");
  CHECK(unknown_name("key", "a", {}) == "unknown key \"a\"; there are none");
}

uint64_t fnv1a(std::string_view bytes) {
  uint64_t hash = 14695981039346656037U;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 1099511628211U;
  return hash;
}

TEST_CASE("the hash is FNV-1a of little-endian fields, each text and list after its length") {
  using namespace std::string_view_literals;
  // The test vectors of the FNV specification anchor the plain version above.
  REQUIRE(fnv1a("a") == 0xaf63dc4c8601ec8c);
  REQUIRE(fnv1a("foobar") == 0x85944171f73967e8);
  CHECK(Hasher().hex() == "cbf29ce484222325");
  CHECK(Hasher().add(0x0102).value() == fnv1a("\2\1\0\0\0\0\0\0"sv));
  CHECK(Hasher().add("é").value() == fnv1a("\2\0\0\0\0\0\0\0é"sv));
  CHECK(Hasher().add(std::array<int32_t, 1>{-2}).value() ==
        fnv1a("\1\0\0\0\0\0\0\0\xfe\xff\xff\xff"sv));
  CHECK(Hasher().add("ab").add("c").value() != Hasher().add("a").add("bc").value());
}

TEST_CASE("random numbers are SplitMix64's published ones") {
  Random random(1234567);
  for (const uint64_t expected : {6457827717110365317U, 3203168211198807973U, 9817491932198370423U,
                                  4593380528125082431U, 16408922859458223821U}) {
    CHECK(random.next() == expected);
  }
  CHECK(Random(1234567).uniform() == doctest::Approx(6457827717110365317.0 / 0x1p64));
  CHECK(Random(1234567).below(1000) == 317);
}

TEST_CASE("a shuffle gives every order equally often") {
  Random random(1);
  std::map<std::vector<int>, int> counts;
  for (int round = 0; round < 6000; ++round) {
    std::vector<int> items{0, 1, 2};
    random.shuffle(items);
    ++counts[items];
  }
  CHECK(counts.size() == 6);
  // The standard deviation is 29.
  for (const auto& [order, count] : counts) CHECK(std::abs(count - 1000) < 100);
}

}  // namespace
}  // namespace kvbench
