#include "base/io/files.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "base/io/paths.h"
#include "support/scratch.h"
#include "support/variable.h"

namespace kvbench {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    const auto high = static_cast<char>(unit >> 8U);
    const auto low = static_cast<char>(unit);
    bytes += big_endian ? std::string{high, low} : std::string{low, high};
  }
  return bytes;
}

std::string lines_in(const fs::path& path) {
  std::string text;
  LineReader reader(path);
  for (std::string line; reader.next(line);) text += line + '\n';
  return text;
}

int64_t count_files(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

TEST_CASE("text reads the same however it was saved") {
  const Scratch scratch;
  // U+010A and U+0A0D hold the bytes of line ends.
  const std::string clean = "ab é\n\n😀Ċ\u0a0d\n";
  const std::u16string wide = u"ab é\r\n\r\n😀Ċ\u0a0d\r\n";
  for (const std::string& bytes : {clean, "\xef\xbb\xbf" + clean, "ab é\r\n\r\n😀Ċ\u0a0d\r\n"s,
                                   "ab é\r\r😀Ċ\u0a0d\r"s, utf16(wide, false), utf16(wide, true),
                                   utf16(u"\ufeff" + wide, false), utf16(u"\ufeff" + wide, true)}) {
    const fs::path path = scratch.write("text", bytes);
    CHECK(read_text(path) == clean);
    CHECK(lines_in(path) == clean);
    CHECK(read_bytes(path) == bytes);
  }
  CHECK(read_text(scratch.write("text", "no end")) == "no end");
  CHECK(read_text(scratch.write("text", "")).empty());
  CHECK(read_text(scratch.write("text", "\xef\xbb\xbf")).empty());
}

TEST_CASE("a CRLF is one line end wherever the read buffer ends") {
  const Scratch scratch;
  for (const size_t length : {65534, 65535, 65536}) {
    const std::string line(length, 'x');
    CHECK(lines_in(scratch.write("text", line + "\r\ny")) == line + "\ny\n");
  }
}

TEST_CASE("what is not text is refused with its place") {
  const Scratch scratch;
  const auto refusal = [&](const std::string& bytes) {
    return scratch.error_in([&] { read_text(scratch.write("f", bytes)); });
  };
  CHECK(refusal("ok\r\né caf\xe9!") == "f:2:6: invalid UTF-8 (byte 0xE9); save the text as UTF-8");
  CHECK(refusal(utf16(u"\ufeffa\nbc\xd83dz", false)) == "f:2:3: invalid UTF-16");
  CHECK(refusal(utf16(u"\ufeff\xde00", true)) == "f:1:1: invalid UTF-16");
  CHECK(refusal(utf16(u"\ufeffab", false) + "c") == "f:1:3: invalid UTF-16");
  CHECK(refusal("\xff\xfe\0\0x\0\0\0"s) == "f: the file is UTF-32; save it as UTF-8");
  CHECK(refusal("\x1f\x8b\x08") == "f: the file is compressed, not text; unpack it first");
}

TEST_CASE("files that are missing or too large are named") {
  const Scratch scratch;
  const fs::path path = scratch.write("sub/f", "12345\n123456\n");
  CHECK(read_text(path, 13).size() == 13);
  CHECK(scratch.error_in([&] { read_text(path, 12); }) ==
        "sub/f: the file is larger than the limit of 12 bytes");
  CHECK(error_of([] { read_bytes("/dev/zero", kMiB); }) ==
        "/dev/zero: the file is larger than the limit of 1 MiB");
  CHECK(scratch.error_in([&] { read_bytes(scratch.path() / "none"); }) ==
        "none: cannot read: No such file or directory");
  CHECK(scratch.error_in([&] { read_text(path.parent_path()); }) ==
        "sub: cannot read: Is a directory");
  LineReader reader(path, 5);
  std::string line;
  CHECK(reader.next(line));
  CHECK(scratch.error_in([&] { reader.next(line); }) ==
        "sub/f:2: the line is longer than the limit of 5 bytes");
}

TEST_CASE("a line reader passes a bad line, and returns to an earlier one") {
  const Scratch scratch;
  LineReader reader(scratch.write("f", "\xef\xbb\xbfone\r\n\xff\nlast"));
  std::string line;
  REQUIRE(reader.next(line));
  CHECK(line == "one");
  CHECK_THROWS_AS(reader.next(line), InputError);
  REQUIRE(reader.next(line));
  CHECK(line == "last");
  CHECK(reader.line_number() == 3);
  CHECK(reader.line_offset() == 10);
  CHECK_FALSE(reader.next(line));
  reader.seek(0, 1);
  REQUIRE(reader.next(line));
  CHECK(line == "one");
  CHECK(reader.line_number() == 1);
}

TEST_CASE("an atomic file appears whole or not at all") {
  const Scratch scratch;
  const fs::path path = scratch.write("f", "old");
  AtomicFile(path).write("abandoned");
  CHECK(read_bytes(path) == "old");
  CHECK(count_files(scratch.path()) == 1);

  AtomicFile file(path);
  file.write("n");
  file.write("ew");
  CHECK(read_bytes(path) == "old");
  file.commit();
  CHECK(read_bytes(path) == "new");
  CHECK(count_files(scratch.path()) == 1);
}

TEST_CASE("an atomic write keeps links and permissions, and replaces no folder") {
  const Scratch scratch;
  const fs::path path = scratch.write("sub/f", "old");
  const auto owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, owner_only);
  fs::create_symlink("sub/f", scratch.path() / "link");
  write_atomically(scratch.path() / "link", "new");
  CHECK(read_bytes(path) == "new");
  CHECK(fs::status(path).permissions() == owner_only);
  CHECK(scratch.error_in([&] { scratch.write("sub", ""); }) == "sub: cannot write: Is a directory");
  CHECK(scratch.error_in([&] { scratch.write("sub/f/g", ""); })
            .starts_with("sub/f: cannot create the folder"));
}

TEST_CASE("a lock has one holder, and a waiter gets it on release") {
  const Scratch scratch;
  const fs::path path = scratch.path() / "new" / "lock";
  std::optional<FileLock> held = FileLock::try_acquire(path);
  REQUIRE(held.has_value());
  CHECK_FALSE(FileLock::try_acquire(path).has_value());
  std::optional<FileLock> next;
  std::thread waiter([&] { next = FileLock::acquire(path); });
  held.reset();
  waiter.join();
  CHECK_FALSE(FileLock::try_acquire(path).has_value());
  next.reset();
  CHECK(FileLock::try_acquire(path).has_value());
}

TEST_CASE("the cache folder follows the environment") {
  const Variable own("KVBENCH_CACHE", "/own");
  const Variable caches("XDG_CACHE_HOME", "/caches");
  const Variable home("HOME", "/me");
  CHECK(cache_folder() == "/own");
  own.set("");
  CHECK(cache_folder() == "/caches/kvbench");
  caches.set("relative");
  CHECK(cache_folder() == "/me/.cache/kvbench");
  home.set(nullptr);
  CHECK_THROWS_AS(cache_folder(), InputError);
}

TEST_CASE("the project home is the one named, else found") {
  const Scratch scratch;
  const Variable home("KVBENCH_HOME", scratch.path().c_str());
  CHECK(project_home() == scratch.path());
  home.set((scratch.path() / "none").c_str());
  CHECK(scratch.error_in(project_home) == "KVBENCH_HOME is none, which is not a folder");
  home.set(nullptr);
  CHECK(fs::exists(project_home() / "datasets/ruler/templates.json"));
}

TEST_CASE("a written path is relative to its file's folder") {
  const Variable home("HOME", "/me");
  CHECK(resolve_path("/configs", "data/a") == "/configs/data/a");
  CHECK(resolve_path("/configs", "/a") == "/a");
  CHECK(resolve_path("/configs", "~/a") == "/me/a");
  CHECK(resolve_path("", "a") == fs::current_path() / "a");
}

}  // namespace
}  // namespace kvbench
