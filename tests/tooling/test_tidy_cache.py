"""A remembered clang-tidy result must not outlive a change to anything that decides it."""

from tidy import parsing_flags, result_key

FILES = {
    "lib/a.cpp": '#include "base/b.h"\n#include <vector>\n',
    "lib/base/b.h": '#include "c.h"\n',
    "lib/base/c.h": '#include "base/b.h"\n',
    "lib/base/unused.h": "",
}


def key(root, changes=None, flag="-DA", tooling="22"):
    for name, text in (FILES | (changes or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return result_key(root / "lib/a.cpp", [f"-I{root}/lib", flag], [root], tooling)


def test_the_key_ignores_the_place_and_files_that_are_not_read(tmp_path):
    assert key(tmp_path / "one") == key(tmp_path / "two", {"lib/base/unused.h": "int x;"})


def test_the_key_follows_sources_indirect_headers_flags_and_tools(tmp_path):
    keys = {
        key(tmp_path),
        key(tmp_path, {"lib/a.cpp": FILES["lib/a.cpp"] + "int x;"}),
        key(tmp_path, {"lib/base/c.h": "int x;"}),
        key(tmp_path, flag="-DB"),
        key(tmp_path, tooling="23"),
    }
    assert len(keys) == 5


def test_the_precompiled_header_is_left_out():
    command = "g++ -DA -Winvalid-pch -include b/cmake_pch.hxx -include own.h -o a.o -c a.cpp"
    assert parsing_flags(command) == ["-DA", "-include", "own.h"]
